"""The whole config of a run, and of an evaluation."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sheeprl.config.algo import Algo2023, Algo2025
from sheeprl.config.section import Count, CountOrZero, NonNegative, Positive, Section, Target

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
_SHORT_PRECISIONS = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}


class EnvConfig(Section):
    id: str
    num_envs: Count
    sync_env: bool
    screen_size: Literal[32, 64, 96, 128]
    action_repeat: Count
    grayscale: bool
    clip_rewards: bool
    capture_video: bool
    max_episode_steps: Annotated[Count | None, BeforeValidator(lambda steps: None if steps == -1 else steps)]
    reward_as_observation: bool
    action_mask_key: str | None
    step_timeout: Positive | None
    wrapper: Target


class BufferConfig(Section):
    size: Count
    memmap: bool
    checkpoint: bool
    online: bool


class CheckpointConfig(Section):
    every: CountOrZero
    every_minutes: NonNegative
    save_last: bool
    keep_last: Count | None
    resume_from: str | None
    init_from: str | None
    restore_envs: bool


class FabricConfig(Section):
    accelerator: Accelerator
    devices: Count | Annotated[tuple[CountOrZero, ...], Field(min_length=1)] | Literal["auto"]
    num_nodes: Count
    strategy: Literal["auto", "ddp"]
    precision: Annotated[
        Literal["32-true", "bf16-mixed", "16-mixed", "auto"],
        BeforeValidator(lambda precision: _SHORT_PRECISIONS.get(str(precision), precision)),
    ]


class MetricConfig(Section):
    log_every: CountOrZero
    log_level: CountOrZero
    disable_timer: bool
    dream_every: CountOrZero
    logger: Target


class EvalConfig(Section):
    every: CountOrZero
    episodes: Count
    greedy: bool
    stop_at_return: float | None

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        if self.stop_at_return is not None and not self.every:
            raise ValueError("stop_at_return needs evaluations. Set eval.every, or eval.stop_at_return=null")
        return self


class Config(Section):
    seed: CountOrZero
    num_threads: Count | None
    dry_run: bool
    float32_matmul_precision: Literal["highest", "high", "medium"]
    torch_use_deterministic_algorithms: bool
    torch_backends_cudnn_benchmark: bool
    torch_backends_cudnn_deterministic: bool
    log_root: str
    root_dir: str
    exp_name: str
    run_name: str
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
    episodes: Count
    seed: CountOrZero | None
    greedy: bool
    dream: bool
    num_threads: Count
    fabric: EvalDevice
    env: dict[str, Any]
