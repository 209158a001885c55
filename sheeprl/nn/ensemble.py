"""Several MLPs of one shape on one input, each layer of which is a single batched product."""

import torch.nn.functional as F
from torch import Tensor, nn

from sheeprl.nn.factory import LayerFactory
from sheeprl.nn.shortcuts import products


class EnsembleMLP(nn.Module):
    """[N, inputs] -> [members, N, outputs]. The members share no weight, so their norms have none."""

    def __init__(self, layers: LayerFactory, members: int, inputs: int, units: int, blocks: int, outputs: int) -> None:
        super().__init__()
        shapes = list(zip([inputs, *[units] * blocks], [*[units] * blocks, outputs], strict=True))
        self.weights = nn.ParameterList(layers.weight((members, *shape), *shape) for shape in shapes)
        # Random ones keep the members apart at an input of zeros too.
        self.biases = nn.ParameterList(layers.weight((members, 1, shape[1]), *shape) for shape in shapes)
        self.activation = layers.activation()

    def forward(self, x: Tensor) -> Tensor:
        (first, *weights), (bias, *biases) = self.weights, self.biases
        x = products.multiply(x.expand(len(first), -1, -1), first, bias)
        for weight, bias in zip(weights, biases, strict=True):
            x = products.multiply(self.activation(F.layer_norm(x, x.shape[-1:], eps=1e-3)), weight, bias)
        return x.float()
