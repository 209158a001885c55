"""The whole config of a run, and of an evaluation."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sheeprl.config.algo import Algo2023, Algo2025
from sheeprl.config.section import (
    Count,
    CountOrZero,
    Fixed,
    FixedEntries,
    Free,
    NonNegative,
    PerLaunch,
    Positive,
    Section,
    Target,
)

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
_SHORT_PRECISIONS = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
Precision = Annotated[
    Literal["32-true", "bf16-mixed", "16-mixed", "auto"],
    BeforeValidator(lambda precision: _SHORT_PRECISIONS.get(str(precision), precision)),
]
# Our own envs, and the arguments that their rows depend on.
SUITES = {
    "sheeprl.envs.suites.gym.make": ("id",),
    "sheeprl.envs.suites.mujoco.make": ("id", "frame_skip"),
    "sheeprl.envs.suites.atari.make": ("id", "frame_skip", "frameskip", "screen_size", "terminal_on_life_loss"),
    "sheeprl.envs.suites.dmc.make": ("domain_name", "task_name", "action_repeat", "camera_id", "screen_size"),
    "sheeprl.envs.suites.crafter.Crafter": ("id", "screen_size"),
    "sheeprl.envs.suites.retro.make": ("id",),
}


class EnvConfig(Section):
    id: Fixed[str]
    num_envs: Free[Count]
    sync_env: Free[bool]
    screen_size: Fixed[Literal[32, 64, 96, 128]]
    action_repeat: Fixed[Count]
    grayscale: Fixed[bool]
    clip_rewards: Fixed[bool]
    capture_video: Free[bool]
    max_episode_steps: Free[Annotated[Count | None, BeforeValidator(lambda steps: None if steps == -1 else steps)]]
    reward_as_observation: Fixed[bool]
    action_mask_key: Fixed[str | None]
    step_timeout: Free[Positive | None]
    wrapper: Annotated[Target, FixedEntries(SUITES)]


class BufferConfig(Section):
    size: Free[Count]
    memmap: Free[bool]
    checkpoint: Free[bool]
    online: Free[bool]


class CheckpointConfig(Section):
    every: Free[CountOrZero]
    every_minutes: Free[NonNegative]
    save_last: Free[bool]
    keep_last: Free[Count | None]
    resume_from: PerLaunch[str | None]
    init_from: PerLaunch[str | None]
    restore_envs: Free[bool]
    refill_replay: PerLaunch[bool] = False


class FabricConfig(Section):
    accelerator: Free[Accelerator]
    devices: Free[Count | Annotated[tuple[CountOrZero, ...], Field(min_length=1)] | Literal["auto"]]
    num_nodes: Free[Count]
    strategy: Free[Literal["auto", "ddp"]]
    precision: Free[Precision]


class MetricConfig(Section):
    log_every: Free[CountOrZero]
    log_level: Free[CountOrZero]
    disable_timer: Free[bool]
    dream_every: Free[CountOrZero]
    logger: Free[Target]


class EvalConfig(Section):
    every: Free[CountOrZero]
    episodes: Free[Count]
    greedy: Free[bool]
    stop_at_return: Free[float | None]

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        if self.stop_at_return is not None and not self.every:
            raise ValueError("stop_at_return needs evaluations. Set eval.every, or eval.stop_at_return=null")
        return self


class Config(Section):
    seed: Free[CountOrZero]
    num_threads: Free[Count | None]
    dry_run: Free[bool]
    float32_matmul_precision: Free[Literal["highest", "high", "medium"]]
    torch_use_deterministic_algorithms: Free[bool]
    torch_backends_cudnn_benchmark: Free[bool]
    torch_backends_cudnn_deterministic: Free[bool]
    log_root: Free[str]
    root_dir: Free[str]
    exp_name: Free[str]
    run_name: PerLaunch[str]
    algo: Annotated[Algo2023 | Algo2025, Field(discriminator="name")]
    env: EnvConfig
    buffer: BufferConfig
    checkpoint: CheckpointConfig
    fabric: FabricConfig
    metric: MetricConfig
    eval: EvalConfig

    @property
    def restore_envs(self) -> bool:
        return self.checkpoint.restore_envs and not self.algo.train_between_episodes

    def to_tree(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class EvalDevice(Section):
    accelerator: Accelerator


class EvalCommand(Section):
    """The options of sheeprl-eval."""

    checkpoint_path: str
    output_dir: str | None
    trust: bool
    episodes: Count
    seed: CountOrZero | None
    greedy: bool
    dream: bool
    num_threads: Count
    fabric: EvalDevice
    env: dict[str, Any]
