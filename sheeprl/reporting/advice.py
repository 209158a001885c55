"""One line for each setting that can waste days."""

from collections.abc import Iterator

from rich.filesize import decimal

from sheeprl.config.schema import FACTORY, Config
from sheeprl.reporting.summary import Resources

_FEW_WINDOWS = 10
_SLIVER = 0.02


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
