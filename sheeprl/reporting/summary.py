"""The summary that a run prints when it starts, and warnings about settings that can waste days."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal
from rich.text import Text

from sheeprl.config.schema import FACTORY, Config
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.text import printable

_FEW_WINDOWS = 10
_SLIVER = 0.02


@dataclass(frozen=True)
class Resources:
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
    stepping = (
        f"{'vectorized, ' * env.vectorized}{'sync' if env.sync_env else 'async'}, action repeat {env.action_repeat}"
    )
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
