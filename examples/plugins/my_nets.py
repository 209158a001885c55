"""Three plug-ins and a callback. Run these in this folder:

sheeprl exp=dreamer_v3_small algo.cnn_keys.encoder=[rgb] algo.plugins.image_encoder._target_=my_nets.Encoder
sheeprl exp=dreamer_v3_small algo.plugins.core._target_=my_nets.MinimalGRU
sheeprl exp=dreamer_v3_small algo.plugins.losses.inverse._target_=my_nets.InverseDynamics
"""

import torch
from torch import nn


class Encoder(nn.Sequential):
    """From [N, channels, side, side] images to [N, features]."""

    def __init__(self, channels, side, width=16):
        super().__init__(
            nn.Conv2d(channels, width, kernel_size=4, stride=4),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Flatten(),
            nn.Linear(width * (side // 4) ** 2, 8 * width),
        )


class MinimalGRU(nn.Module):
    """From the input [N, input_size] and the state [N, state_size] to the next state, with a single gate."""

    recordable = True  # it makes the same calls each time and draws no random numbers, so it may be replayed

    def __init__(self, input_size, state_size):
        super().__init__()
        self.gates = nn.Linear(input_size + state_size, 2 * state_size)

    def forward(self, x, h):
        update, candidate = self.gates(torch.cat([x, h], -1)).chunk(2, -1)
        return torch.lerp(h, candidate.tanh(), update.sigmoid())


class InverseDynamics(nn.Module):
    """Predicts the action between two states. Its weight rises over the first `warmup` updates."""

    def __init__(self, feature_size, action_size, warmup=100):
        super().__init__()
        self.predict, self.warmup, self.updates = nn.Linear(2 * feature_size, action_size), warmup, 0

    def forward(self, features, batch):
        self.updates += 1
        # A row holds the action that led to it, and an episode's first row has none.
        error = self.predict(torch.cat([features[:-1], features[1:]], -1)) - batch["action"][1:]
        return min(self.updates / self.warmup, 1) * (error.square().sum(-1) * ~batch["is_first"][1:]).mean()


class Report:
    """A callback for `fabric.callbacks`."""

    def on_checkpoint(self, step, path):
        print(f"Step {step} is saved in {path}")
