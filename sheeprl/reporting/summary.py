"""What a run says of itself when it starts."""

from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal
from rich.text import Text

from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.nn.device import Device
from sheeprl.text import printable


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
    agent: list[str],
    data: list[str],
    updates: int,
    folder: Path,
) -> Text:
    algo, env = config.algo, config.env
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
        *_labelled("Agent", agent),
        ("Plan", plan),
        *_labelled("Replay", replay),
    ]
    return Text("\n").join(Text.assemble((f"{label:<12}", "bold"), printable(text)) for label, text in lines)


def _labelled(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if index else label, line) for index, line in enumerate(lines)]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
