"""Warnings that a run is not learning, based on its own logs. The display shows each one once."""

import math
from collections.abc import Iterator
from typing import Any

from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec

LEAST_UPDATES = 1000  # before this, anything is normal
_LEAST_EPISODES = 20
_LONG_EPISODE = 5000  # ticks
_DEAD_KL = 0.02  # nats
_UNIFORM = 0.97  # share of the most entropy
_EXPLORING = "Reward progress, or give it demonstrations in data.source."
_NOT_EXPLORING = "Try exp=dreamer_v3_small_explore, which seeks out what it has not seen."
_PAGE = "See howto/not_learning.md."


class Diagnostics:
    def __init__(self, config: Config, codec: Codec, steps_per_tick: int) -> None:
        self.long_episode = math.inf if config.data.offline else _LONG_EPISODE * steps_per_tick
        self.has_data = bool(config.data.source)
        self.remedy = _EXPLORING if config.algo.explores else _NOT_EXPLORING
        self.sees_through_latents = bool(codec.images) or not config.algo.carry_vectors
        self.has_only_choices = not codec.actions.continuous
        self.episodes, self.lowest, self.highest = 0, math.inf, -math.inf

    def add_episode(self, total_reward: float) -> None:
        self.episodes += 1
        self.lowest, self.highest = min(self.lowest, total_reward), max(self.highest, total_reward)

    def warnings(self, logged: dict[str, float], policy_step: int, updates: int) -> Iterator[str]:
        if updates < LEAST_UPDATES:
            return
        if not self.episodes and policy_step >= self.long_episode:
            yield f"No episode has ended yet, so there is no return to show. Set env.max_episode_steps. {_PAGE}"
        all_alike = self.episodes >= _LEAST_EPISODES and self.lowest == self.highest
        if not self.has_data and (all_alike or logged.get("Params/reward_scale") == 0):
            met = (
                f"Every episode so far has returned {self.lowest:g}"
                if all_alike and self.lowest
                else "No reward has come"
            )
            yield f"{met}, so the agent has met nothing to aim for. {self.remedy} {_PAGE}"
        elif self.has_only_choices and logged.get("State/policy_entropy", 0) > _UNIFORM:
            yield (
                "The policy is still uniform: in the model, no action does better than another. "
                f"If rewards come long after their cause, raise algo.horizon or env.action_repeat. {_PAGE}"
            )
        if self.sees_through_latents and logged.get("State/kl", math.inf) < _DEAD_KL:
            yield (
                "The latents carry almost nothing (State/kl is near 0), so the agent may not be seeing its "
                f"observations. Unless the env holds no surprises, raise algo.loss_scales.observation. {_PAGE}"
            )

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": self.episodes, "lowest": self.lowest, "highest": self.highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes, self.lowest, self.highest = state["episodes"], state["lowest"], state["highest"]
