"""The whole config of a run, and of an evaluation."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sheeprl.config.algo import Algo2023, Algo2025
from sheeprl.config.section import (
    Count,
    CountOrZero,
    Depth,
    Fixed,
    FixedEntries,
    Free,
    NonNegative,
    PerLaunch,
    Positive,
    Section,
    Share,
    Size,
    Target,
)
from sheeprl.config.tree import get, put
from sheeprl.errors import UserError

Accelerator = Literal["auto", "cpu", "gpu", "cuda"]
_SHORT_PRECISIONS = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
Precision = Annotated[
    Literal["32-true", "bf16-mixed", "16-mixed", "auto"],
    BeforeValidator(lambda precision: _SHORT_PRECISIONS.get(str(precision), precision)),
]
Layout = Literal["HWC", "CHW"]
TargetOrPath = Annotated[
    Target, BeforeValidator(lambda entry: {"_target_": entry} if isinstance(entry, str) else entry)
]
FACTORY = "<factory>"  # stands in the config for the target that `sheeprl.train` was given as `env`
PRIVATE = "<from the environment>"  # stands in a stored config for an argument that `oc.env` gave
NO_ENV = "no_env"  # the id of a run that learns offline, and has no env to evaluate in
_ARGUMENT = re.compile(
    r"((eval\.)?env\.(wrapper|wrappers\.\d+|reset_options)|metric\.logger|fabric\.callbacks\.\d+)\.(?!_target_$).+"
)
# Our own envs, and the arguments that their rows depend on.
SUITES = {
    "sheeprl.envs.suites.gym.make": ("id",),
    "sheeprl.envs.suites.mujoco.make": ("id", "frame_skip"),
    "sheeprl.envs.suites.atari.make": ("id", "frame_skip", "frameskip", "screen_size", "terminal_on_life_loss"),
    "sheeprl.envs.suites.dmc.make": ("domain_name", "task_name", "action_repeat", "camera_id", "screen_size"),
    "sheeprl.envs.suites.crafter.Crafter": ("id", "screen_size"),
    "sheeprl.envs.suites.retro.make": ("id",),
}


def _as_list(given: Any) -> Any:
    return [] if given is None else given if isinstance(given, list | tuple) else [given]


class EnvConfig(Section):
    id: Fixed[str]
    num_envs: Free[Size]
    sync_env: Free[bool | Literal["auto"]]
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
    wrappers: Free[tuple[TargetOrPath, ...]] = ()
    image_layout: Fixed[Layout | dict[str, Layout] | None] = None
    info_keys: Free[tuple[str, ...] | dict[str, Literal["last", "sum", "mean", "max", "min"]]] = ()
    reset_options: Free[dict[str, Any] | None] = None
    seed_every_episode: Free[bool] = True
    own_seed_and_rank: Free[bool] = False
    action_bound: Fixed[Positive | None] = 1
    simulator_state: Fixed[bool] = True
    vectorized: Fixed[bool] = False
    autoreset_mode: Free[Literal["next_step", "same_step", "disabled"] | None] = None

    @property
    def exists(self) -> bool:
        return self.wrapper.get("id") != NO_ENV

    @model_validator(mode="after")
    def _suits_a_vector_env(self) -> Self:
        if self.vectorized and self.reward_as_observation:
            raise ValueError("reward_as_observation cannot be put on a vector env. Add the reward in the env itself")
        return self


class BufferConfig(Section):
    size: Free[Count]
    memmap: Free[bool]
    checkpoint: Free[bool]
    online: Free[bool]
    recent_share: Free[Share] = 0
    reward_share: Free[Share] = 0
    load_from_exploration: PerLaunch[bool] = False

    @model_validator(mode="after")
    def _within_a_batch(self) -> Self:
        if self.recent_share + self.reward_share > 1:
            raise ValueError("recent_share and reward_share must add up to at most 1")
        return self


Names = str | Annotated[tuple[str, ...], Field(min_length=1)]


class Columns(Section):
    """A table's columns, or the keys of a file of arrays. A mapping gives the parts of a Dict space."""

    observations: Free[Names | dict[str, Names] | None] = None
    next_observations: Free[Names | dict[str, Names] | None] = None
    actions: Free[Names | dict[str, Names] | None] = None
    rewards: Free[Names | None] = None
    episode: Free[Names | None] = None
    terminations: Free[Names | None] = None
    truncations: Free[Names | None] = None


class Reading(Section):
    """How the files of a source are read."""

    columns: Columns = Columns()
    reward: Free[str | None] = None
    action_leads_to_row: Free[bool] = False
    decimal: Free[Literal["point", "comma"] | None] = None

    @model_validator(mode="after")
    def _has_one_reward(self) -> Self:
        if self.reward and self.columns.rewards:
            raise ValueError("reward and columns.rewards both give the reward. Unset one")
        return self


class DataConfig(Reading):
    source: Free[Annotated[tuple[str, ...], BeforeValidator(_as_list)]] = ()
    share: Free[Share] = 0.25
    offline: Fixed[bool] = False
    accept_changes: PerLaunch[bool] = False

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if self.offline and not self.source:
            raise ValueError("offline needs episodes to learn from. Set data.source")
        return self

    def windows_of(self, batch: int) -> int:
        """How many of a batch's come from the data. A share between 0 and 1 leaves each side at least one."""
        if self.offline or not self.source:
            return batch * self.offline
        if batch == 1 and 0 < self.share < 1:
            raise UserError("data.share cannot split a batch of one window. Raise algo.per_rank_batch_size.")
        return min(max(round(self.share * batch), int(self.share > 0)), batch - (self.share < 1))


class CheckpointConfig(Section):
    every: Free[CountOrZero]
    every_minutes: Free[NonNegative]
    save_last: Free[bool]
    keep_last: Free[Count | None]
    resume_from: PerLaunch[str | None]
    init_from: PerLaunch[str | None]
    restore_envs: Free[bool]
    refill_replay: PerLaunch[bool] = False
    init_parts: PerLaunch[Annotated[tuple[str, ...], Field(min_length=1)] | None] = None
    exploration_ckpt_path: PerLaunch[str | None] = None

    @property
    def loads_an_actor(self) -> bool:
        whole = self.init_parts is None or "actor" in self.init_parts
        return bool(self.exploration_ckpt_path) or (self.init_from is not None and whole)

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if self.init_parts and not self.init_from:
            raise ValueError("init_parts needs a run to take them from. Set checkpoint.init_from")
        if self.init_from and self.exploration_ckpt_path:
            raise ValueError("init_from and exploration_ckpt_path both say what to start from. Leave one out")
        return self


class FabricConfig(Section):
    accelerator: Free[Accelerator]
    devices: Free[Depth | Annotated[tuple[CountOrZero, ...], Field(min_length=1)] | Literal["auto"]]
    num_nodes: Free[Count]
    strategy: Free[Literal["auto", "ddp"]]
    precision: Free[Precision]
    callbacks: Free[Annotated[tuple[TargetOrPath, ...], BeforeValidator(_as_list)]] = ()


class Aggregator(Section):
    metrics: Free[dict[str, TargetOrPath]] = {}


class MetricConfig(Section):
    log_every: Free[CountOrZero]
    log_level: Free[CountOrZero]
    disable_timer: Free[bool]
    dream_every: Free[CountOrZero]
    logger: Free[Target]
    aggregator: Aggregator = Aggregator()


class EvalConfig(Section):
    every: Free[CountOrZero]
    episodes: Free[Size]
    greedy: Free[bool]
    stop_at_return: Free[float | None]
    metric: Free[str] = "return"
    mode: Free[Literal["max", "min"]] = "max"
    same_episodes: Free[bool] = False
    env: Free[dict[str, Any]] = {}

    def is_as_good(self, score: float, other: float) -> bool:
        return score >= other if self.mode == "max" else score <= other

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        if self.stop_at_return is not None and not self.every:
            raise ValueError("stop_at_return needs evaluations. Set eval.every, or eval.stop_at_return=null")
        return self


class Config(Section):
    seed: Free[CountOrZero]
    trust: PerLaunch[bool | None] = None
    num_threads: Free[Count | Literal["auto"] | None]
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
    data: DataConfig = DataConfig()
    _factory: Callable[..., Any] | None = None
    _private: tuple[str, ...] = ()

    @property
    def factory(self) -> Callable[..., Any] | None:
        """It travels with the config to other processes, and is never stored."""
        return self._factory

    def with_factory(self, factory: Callable[..., Any] | None) -> Self:
        if factory is None:
            return self
        if not callable(factory):
            raise UserError(
                f"env= takes a function that makes an env, not a {type(factory).__name__}: env=lambda: MyEnv()"
            )
        wrapper = self.env.wrapper if self.env.wrapper["_target_"] == FACTORY else {"_target_": FACTORY}
        config = self.with_env(wrapper=wrapper)
        config._factory = factory
        return config

    def with_env(self, **changes: Any) -> Self:
        return self.model_copy(update={"env": self.env.model_copy(update=changes)})

    @property
    def restore_envs(self) -> bool:
        return self.checkpoint.restore_envs and not self.algo.train_between_episodes

    def to_tree(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def to_stored(self) -> dict[str, Any]:
        """The tree that is written to files and sent to loggers, which has no argument from the environment."""
        tree = self.to_tree()
        for key in (key for key in self._private if get(tree, key) is not None):
            put(tree, key, PRIVATE)
        return tree

    def keeping_private(self, keys: Iterable[str]) -> Self:
        """Of these keys, the arguments to an env, a logger or a callback. Any other is needed to build the agent."""
        fixed = [f"env.wrapper.{name}" for name in SUITES.get(self.env.wrapper["_target_"], ())]
        config = self.model_copy()
        config._private = tuple(
            key for key in keys if _ARGUMENT.fullmatch(key) and key.removeprefix("eval.") not in fixed
        )
        return config


class ExportCommand(Section):
    """The options of sheeprl-export."""

    checkpoint_path: str
    out: str | None
    minari: str | None
    opset: Count | None
    trust: bool | None


class Scenario(Section):
    """One named case of an evaluation."""

    seed: CountOrZero | None = None
    reset_options: dict[str, Any] | None = None
    env: dict[str, Any] = {}


class EvalDevice(Section):
    accelerator: Accelerator


class EvalCommand(Section):
    """The options of sheeprl-eval."""

    checkpoint_path: str
    output_dir: str | None
    trust: bool | None
    episodes: Size
    seed: CountOrZero | None
    greedy: bool
    dream: bool
    record: str | None
    watch: bool
    scenarios: str | dict[str, Any] | None
    baselines: Annotated[tuple[str, ...], BeforeValidator(_as_list)]
    num_threads: Count
    fabric: EvalDevice
    env: dict[str, Any]
