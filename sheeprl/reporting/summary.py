"""What a run says about itself: the summary at its start, and warnings that it wastes time or does not learn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from sheeprl.config.schema import FACTORY, Config
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.text import printable

_FEW_WINDOWS = 10
_STEPPING = {True: "sync", False: "async", "auto": "async if slow"}
_SLIVER = 0.02
LEAST_UPDATES = 1000  # before this, anything is normal
_LEAST_EPISODES = 20
_LONG_EPISODE = 5000  # ticks
_DEAD_KL = 0.02  # nats
_UNIFORM = 0.97  # share of the most entropy
_EXPLORING = "Reward progress, or give it demonstrations in data.source."
_NOT_EXPLORING = "Try exp=dreamer_v3_small_explore, which seeks out what it has not seen."
_PAGE = "See howto/not_learning.md."


@dataclass(frozen=True)
class Resources:
    """What a run uses of the machine, and what is free."""

    ranks: int
    threads: int
    helped: bool  # by one more, which takes whole kernels
    replay_bytes: int  # once the run has filled as much of the buffer as it will, over all ranks
    free_disk: int
    free_memory: int
    unused_gpu: bool


def summary(
    config: Config,
    codec: Codec,
    device: Device,
    resources: Resources,
    more: dict[str, list[str]],
    updates: int,
    folder: Path,
) -> Text:
    """`more` has the lines on the agent, the data, and the keys without effect."""
    algo, env, data = config.algo, config.env, more["Data"]
    ranks = resources.ranks
    where = f"{device.torch_device}, {str(device.dtype).removeprefix('torch.')}, {_count(resources.threads, 'thread')}"
    where += " and a helper" * resources.helped
    stepping = f"{'vectorized, ' * env.vectorized}{_STEPPING[env.sync_env]}, action repeat {env.action_repeat}"
    observations = [field.describe() + ", not decoded" * (field.key not in codec.decoded) for field in codec.fields]
    if not env.image_layout and any(field.channels not in (1, 3) and len(field.layout) == 3 for field in codec.images):
        observations.append("if that is not where the channels are, set env.image_layout to HWC or CHW")
    batch = f"{algo.per_rank_batch_size} x {algo.per_rank_sequence_length} rows"
    place, free = ("on disk", resources.free_disk) if config.buffer.memmap else ("in RAM", resources.free_memory)
    envs, plan = f"{env.id} x {env.num_envs * ranks}, {stepping}", f"{_count(updates, 'update')} of {batch}"
    replay = [f"grows to {decimal(resources.replay_bytes)} {place}, of {decimal(free)} free"]
    if config.data.offline:
        envs, replay = f"{env.id}, only to evaluate" if env.exists else "none, so the spaces come from the data", []
    else:
        plan = f"{algo.total_steps:,} steps, {plan}"
        share = f"{config.data.windows_of(algo.per_rank_batch_size)} of each batch's {algo.per_rank_batch_size} windows"
        data = data and [*data, share]
    actions = [codec.actions.describe() + f", masked by {env.action_mask_key}" * bool(codec.mask)]
    lines = [
        ("Folder", str(folder)),
        ("Device", where + f", {ranks} ranks" * (ranks > 1) + ", compiled" * algo.compile.enabled),
        ("Env", envs),
        *_labelled("Data", data),
        *_labelled("Wrappers", [wrapper["_target_"] for wrapper in env.wrappers]),
        *_labelled("Observation", [*observations, *codec.left_out]),
        *_labelled("Action", [*actions, *(str(part.space()) for part in codec.actions.parts if codec.from_data)]),
        *_labelled("Agent", more["Agent"]),
        ("Plan", plan),
        *_labelled("Replay", replay),
        *_labelled("No effect", more["No effect"]),
    ]
    return Text("\n").join(Text.assemble((f"{label:<12}", "bold"), printable(text)) for label, text in lines)


def _labelled(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if index else label, line) for index, line in enumerate(lines)]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def advice(config: Config, ranks: int, resources: Resources) -> Iterator[str]:
    size, steps = config.buffer.size, config.algo.total_steps
    windows = size // (config.env.num_envs * ranks * config.algo.window)
    if size < steps and windows < _FEW_WINDOWS:
        yield f"buffer.size={size} holds only {windows} windows per env, so the agent will forget. Raise buffer.size."
    if size < _SLIVER * steps:
        yield f"buffer.size={size} holds only {size / steps:.2%} of the run. Raise buffer.size toward algo.total_steps."
    if "NoFrameskip" in config.env.id and config.env.action_repeat == 1:
        yield f"With env.action_repeat=1, {config.env.id} learns far more slowly. Use env.action_repeat=4."
    target = config.env.wrapper["_target_"]
    if (
        config.env.id == "CartPole-v1"
        and not target.startswith(("sheeprl.", FACTORY))
        and "id" not in config.env.wrapper
    ):
        yield f"{target} is filed and plotted as the default env.id, CartPole-v1. Give it an env.id of its own."
    if config.fabric.strategy == "ddp" and ranks == 1:
        yield "fabric.strategy=ddp gains nothing on one device. Leave it out, or raise fabric.devices."
    if resources.unused_gpu:
        yield "Training on the CPU although there is a GPU. Set fabric.accelerator=gpu."
    if config.algo.train_between_episodes and config.env.num_envs > 1:
        yield "Updates run whenever any env ends an episode, which pauses the others. Set env.num_envs=1."
    needs = f"The replay will need {decimal(resources.replay_bytes)}"
    if (config.buffer.memmap or config.buffer.checkpoint) and resources.replay_bytes > resources.free_disk:
        yield f"{needs}, but the disk has {decimal(resources.free_disk)} free. Lower buffer.size, or move log_root."
    if not config.buffer.memmap and resources.replay_bytes > resources.free_memory:
        free = decimal(resources.free_memory)
        yield f"{needs}, but {free} of RAM is free. Lower buffer.size, or set buffer.memmap=True."


def advice_on_slow_envs(config: Config, in_own_processes: bool) -> str:
    """For a run that spends most of its time waiting for its envs."""
    if config.env.vectorized:
        fix = "Raise env.num_envs, if the vector env steps more of them in about the same time."
    elif not in_own_processes:
        fix = "With env.sync_env=False each has a process, and they step side by side."
    elif config.algo.overlap_envs is not True:
        fix = "With algo.overlap_envs=True they step while the agent trains."
    else:
        fix = "Raise env.num_envs if the machine has room for more, or algo.replay_ratio to learn more from each step."
    return f"Most of the time goes to the envs. {fix}"


class Diagnostics:
    """Looks in the logged metrics for signs that the agent is not learning."""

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
