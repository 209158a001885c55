"""The original's weights, under our names and in our order.

There a linear weight is [outputs, inputs], the state is z and then h, keys are joined in the order in which the config
lists them, and a flattened feature map has its channels first. A stack numbers its layers as ours do.
"""

import logging
import re
from collections.abc import Sequence

import torch
from torch import Tensor

from sheeprl.config.tree import get
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.fields import ImageField, VectorField
from sheeprl.nn.device import Tensors
from sheeprl.original.files import OriginalRun

log = logging.getLogger(__name__)

_AREA = 16  # of the smallest feature map


def converted(run: OriginalRun, codec: Codec) -> Tensors:
    """For an env with this codec."""
    converter = _Converter(run, codec)
    try:
        converter.encoder()
        converter.rssm()
        converter.decoder()
        converter.heads()
    except (LookupError, RuntimeError) as error:
        raise run.refusal(f"its weights do not fit its config.yaml ({error!r})") from error
    _say_what_is_only_close(run, codec)
    return {name: weight.contiguous() for name, weight in converter.ours.items()}


def _say_what_is_only_close(run: OriginalRun, codec: Codec) -> None:
    for field in codec.images:
        size = dict(zip(field.layout, field.given_shape, strict=True))
        if (size["H"], size["W"]) != (field.side, field.side):
            log.warning(
                "%r is resized by another filter than in the original, so its pixels differ a little.", field.key
            )
        if field.grayscale and "Atari" in get(run.config, "env.wrapper._target_"):
            log.warning("Grey frames are made from colour ones, not by the emulator, so their pixels differ a little.")


class _Converter:
    def __init__(self, run: OriginalRun, codec: Codec) -> None:
        self.run, self.codec, model = run, codec, run.config["algo"]["world_model"]
        self.z, self.h = (
            model["stochastic_size"] * model["discrete_size"],
            model["recurrent_model"]["recurrent_state_size"],
        )
        self.features = 0  # of the images
        self.ours: Tensors = {}

    def encoder(self) -> None:
        convs, blocks = self.stack("encoder.cnn_encoder.model.0._model"), self.stack("encoder.mlp_encoder.model._model")
        channels = self.places("cnn", "encoder", self.codec.images, convs["0.weight"].shape[1] if convs else 0)
        inputs = self.places("mlp", "encoder", self.codec.vectors, len(blocks["0.weight"]) if blocks else 0)
        if convs:
            self.put("encoder.image.convs", convs | {"0.weight": convs["0.weight"][:, channels]})
            self.features = _AREA * max(map(len, convs.values()))
        if blocks:
            self.put("encoder.vector", blocks | {"0.weight": blocks["0.weight"][inputs]})

    def rssm(self) -> None:
        block, posterior = self.stack("rssm.recurrent_model.mlp._model"), self.stack("rssm.representation_model._model")
        latent, action = block.pop("0.weight").tensor_split([self.z])
        if len(action) != self.codec.actions.size:
            raise self.run.refusal(
                f"its action has {len(action)} entries, and the env has {self.codec.actions.describe()}"
            )
        self.put("rssm.core", {"latent.weight": latent, "action.weight": action})
        self.put("rssm.core.activate", _one_earlier(block))
        self.put("rssm.core.gates", self.stack("rssm.recurrent_model.rnn.linear"))
        self.put("rssm.core.norm", self.stack("rssm.recurrent_model.rnn.layer_norm"))
        self.put("rssm.start", {"h": self.run.weights["world_model.rssm.initial_recurrent_state"].unsqueeze(0)})
        self.put("rssm.prior_logits", self.stack("rssm.transition_model._model"))
        from_h = 0 if get(self.run.config, "algo.world_model.decoupled_rssm") else self.h
        h, image, vector = posterior.pop("0.weight").tensor_split([from_h, from_h + self.features])
        self.put("rssm.posterior_from_h", {"weight": h} if from_h else {})
        self.put("rssm.posterior_from_embedding", {"weight": torch.cat([_channels_last(image), vector])})
        self.put("rssm.posterior_logits", _one_earlier(posterior))

    def decoder(self) -> None:
        images = [field for field in self.codec.images if field.key in self.codec.decoded]
        vectors = [field for field in self.codec.vectors if field.key in self.codec.decoded]
        if images and (convs := self.stack("observation_model.cnn_decoder.model.2._model")):
            first = self.stack("observation_model.cnn_decoder.model.0")
            z, h = _channels_last(first["weight"].T).T.tensor_split([self.z])
            self.put(
                "decoder.image.projection", {"z.weight": z, "h.weight": h, "h.bias": _channels_last(first["bias"])}
            )
            convs = {name: x.transpose(0, 1) if x.ndim == 4 else x for name, x in convs.items()}
            last = max(int(name.split(".")[0]) for name in convs)
            channels = self.places("cnn", "decoder", images, len(convs[f"{last}.bias"]))
            self.put("decoder.image.convs", convs | {n: convs[n][channels] for n in (f"{last}.weight", f"{last}.bias")})
        if vectors and (blocks := self.stack("observation_model.mlp_decoder.model._model")):
            output = _joined(self.stack("observation_model.mlp_decoder.heads"))
            columns = self.places("mlp", "decoder", vectors, len(output["bias"]))
            self.put("decoder.vector", self.head(blocks, {name: x[..., columns] for name, x in output.items()}))

    def heads(self) -> None:
        self.put("reward", self.head(self.stack("reward_model._model")))
        self.put("continues", self.head(self.stack("continue_model._model")))
        self.put("actor", self.head(self.stack("model._model", "actor"), _joined(self.stack("mlp_heads", "actor"))), "")
        self.put("critic", self.head(self.stack("_model", "critic")), "")
        self.put("slow_critic", self.head(self.stack("_model", "target_critic")), "")

    def stack(self, name: str, network: str = "world_model") -> Tensors:
        """The weights under a name, with the linear ones as [inputs, outputs]."""
        prefix = f"{network}.{name}."
        own = {key.removeprefix(prefix): x for key, x in self.run.weights.items() if key.startswith(prefix)}
        return {key: x.T if x.ndim == 2 else x for key, x in own.items()}

    def head(self, layers: Tensors, output: Tensors | None = None) -> Tensors:
        last = len({name.split(".")[0] for name in layers}) // 2 * 3
        z, h = layers.pop("0.weight").tensor_split([self.z])
        rest = _one_earlier(layers | {f"{last}.{name}": x for name, x in (output or {}).items()})
        return {"first.z.weight": z, "first.h.weight": h} | {f"rest.{name}": x for name, x in rest.items()}

    def put(self, name: str, weights: Tensors, network: str = "world_model.") -> None:
        self.ours |= {f"{network}{name}.{key}": x for key, x in weights.items()}

    def places(self, kind: str, side: str, fields: Sequence[ImageField | VectorField], width: int) -> list[int]:
        """Where the original keeps each of our channels or numbers. A lone key may have another name."""
        setting = f"algo.{kind}_keys.{side}"
        sizes = {field.key: field.channels if isinstance(field, ImageField) else field.size for field in fields}
        listed = list(get(self.run.config, setting) or [])
        listed = list(sizes) if len(sizes) == len(listed) == 1 else listed
        if sizes.keys() != set(listed):
            raise self.run.refusal(f"it has {setting}={listed}, and here the keys are {list(sizes)}")
        if sum(sizes.values()) != width:
            why = "a grey image has 3 channels there" if kind == "cnn" else "whole numbers are not one-hot there"
            raise self.run.refusal(
                f"{listed} are {width} wide there and {sum(sizes.values())} here: the env differs, or {why}"
            )
        starts = {key: sum(sizes[before] for before in listed[:place]) for place, key in enumerate(listed)}
        return [starts[key] + offset for key, size in sizes.items() for offset in range(size)]


def _one_earlier(layers: Tensors) -> Tensors:
    return {re.sub(r"\d+", lambda number: str(int(number[0]) - 1), name): x for name, x in layers.items()}


def _joined(heads: Tensors) -> Tensors:
    """One output layer from one for each key or choice."""
    return {name: torch.cat([heads[f"{j}.{name}"] for j in range(len(heads) // 2)], -1) for name in ("weight", "bias")}


def _channels_last(features: Tensor) -> Tensor:
    return features.unflatten(0, (len(features) // _AREA, _AREA)).transpose(0, 1).flatten(0, 1)
