"""The `algo` section, for each recipe."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sheeprl.config.section import (
    Count,
    CountOrZero,
    Depth,
    Fixed,
    FixedEntries,
    Free,
    NonNegative,
    Positive,
    Section,
    Share,
    Size,
    Target,
)

Bins = Annotated[Size, Field(ge=2)]
Optimizer = Annotated[Target, FixedEntries()]


class Keys(Section):
    encoder: Fixed[tuple[str, ...] | None]
    decoder: Fixed[tuple[str, ...] | None]


class Compile(Section):
    enabled: Free[bool]
    mode: Free[Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] | None]


class Network(Section):
    mlp_layers: Fixed[Depth]
    dense_units: Fixed[Size]


class ImageNetwork(Network):
    cnn_channels_multiplier: Fixed[Depth]


class TwoHotNetwork(Network):
    bins: Fixed[Bins]


class LatentNetwork(Section):
    hidden_size: Fixed[Size]


class Recurrent(Section):
    recurrent_state_size: Fixed[Size]


class WorldModelConfig(Section):
    stochastic_size: Fixed[Size]
    discrete_size: Fixed[Bins]
    kl_free_nats: Free[NonNegative]
    decoupled_rssm: Fixed[bool]
    encoder: ImageNetwork
    observation_model: ImageNetwork
    recurrent_model: Recurrent
    transition_model: LatentNetwork
    representation_model: LatentNetwork
    reward_model: TwoHotNetwork
    discount_model: Network
    lr_half_life: Free[Count | None] = None
    temperature: Free[Positive | None] = None


class Percentiles(Section):
    low: Free[Share]
    high: Free[Share]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class Moments(Section):
    decay: Free[Share]
    max: Free[Positive]
    percentile: Percentiles


class ActorConfig(Network):
    ent_coef: Free[NonNegative]
    unimix: Free[Share]
    min_std: Free[Positive]
    max_std: Free[Positive]
    init_std: Free[float]
    action_clip: Free[NonNegative]
    moments: Moments
    squash: Fixed[bool] = False
    entropy_target: Free[Annotated[float, Field(lt=1)] | None] = None
    entropy_half_life: Free[Count | None] = None
    lr_half_life: Free[Count | None] = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_std > self.max_std:
            raise ValueError("min_std must not be above max_std")
        return self


class CriticConfig(TwoHotNetwork):
    tau: Free[Share]
    per_rank_target_network_update_freq: Free[Count]


class LossScales(Section):
    observation: Free[NonNegative]
    replay_value: Free[NonNegative]
    image: Free[NonNegative] = 1
    reward: Free[NonNegative] = 1
    cloning: Free[NonNegative] = 0


class Optimized(Section):
    optimizer: Optimizer
    clip_gradients: Free[NonNegative | None]


class EnsembleConfig(Network, Optimized):
    n: Fixed[Bins]
    relative: Fixed[bool]
    penalty: Free[NonNegative]


class ExplorationCritic(Section):
    weight: NonNegative
    reward_type: Literal["intrinsic", "task"]


class Player(Section):
    actor_type: Fixed[Literal["task", "exploration", "both"]] = "task"


class Plugins(Section):
    image_encoder: Fixed[Target | None] = None
    core: Fixed[Target | None] = None
    losses: Fixed[dict[Annotated[str, Field(pattern=r"^\w+$")], Target]] = {}


class AlgoConfig(Section):
    """What the recipes share."""

    random_prefill: ClassVar[bool] = True  # or the untrained policy collects until learning starts

    name: Fixed[str]
    total_steps: Free[Count]
    learning_starts: Free[CountOrZero]
    replay_ratio: Free[Positive]
    per_rank_batch_size: Free[Size]
    per_rank_sequence_length: Free[Annotated[Size, Field(ge=2)]]
    per_rank_pretrain_steps: Free[CountOrZero]
    replay_context: Free[Annotated[CountOrZero, Field(le=1_000_000)]]
    train_between_episodes: Free[bool]
    run_test: Free[bool]
    gamma: Free[Share]
    lmbda: Free[Share]
    horizon: Free[Depth]
    unimix: Free[Share]
    dense_units: Fixed[Size]
    mlp_layers: Fixed[Depth]
    cnn_channels_multiplier: Fixed[Depth]
    dense_act: Fixed[str]
    cnn_act: Fixed[str]
    cnn_keys: Keys
    mlp_keys: Keys
    compile: Compile
    loss_scales: LossScales
    world_model: WorldModelConfig
    actor: ActorConfig
    critic: CriticConfig
    capture_graph: Free[bool] = False
    overlap_envs: Free[bool | Literal["auto"]] = False
    standardize_vectors: Fixed[bool] = False
    carry_vectors: Fixed[bool] = False
    coarse_side: Fixed[Literal[8, 16, 32] | None] = None
    imagine_from: Free[Annotated[Size, Field(ge=2)] | None] = None
    scale_rewards: Fixed[bool] = False
    continue_gradient: Free[bool] = False
    dynamics_horizon: Free[Count | None] = None
    two_hot_limit: Fixed[Annotated[float, Field(gt=0, le=80)]] = 20
    detach_task_heads: Free[bool] = False
    ensembles: Fixed[EnsembleConfig | None] = None
    critics_exploration: Fixed[dict[Annotated[str, Field(pattern=r"^\w+$")], ExplorationCritic]] = {}
    intrinsic_reward_multiplier: Free[Positive] = 1
    player: Player = Player()
    plugins: Plugins = Plugins()

    @model_validator(mode="after")
    def _can_explore(self) -> Self:
        if self.critics_exploration and not (self.ensembles and self.explores):
            raise ValueError("critics_exploration needs a weight above 0, and algo.ensembles. Add exploration=p2e")
        return self

    @property
    def explores(self) -> bool:
        return any(critic.weight for critic in self.critics_exploration.values())

    @property
    def start_rows(self) -> int:
        """The rows of each window, counted from its end, that imagination starts from."""
        return min(self.per_rank_sequence_length, self.imagine_from or self.per_rank_sequence_length)

    @property
    def window(self) -> int:
        """Consecutive rows of one env that an update reads."""
        return self.replay_context + self.per_rank_sequence_length


class Recurrent2023(Recurrent):
    dense_units: Fixed[Size]


class WorldModel2023(WorldModelConfig, Optimized):
    kl_dynamic: Free[NonNegative]
    kl_representation: Free[NonNegative]
    kl_regularizer: Free[NonNegative]
    continue_scale_factor: Free[NonNegative]
    learnable_initial_recurrent_state: Fixed[bool]
    recurrent_model: Recurrent2023


class Actor2023(ActorConfig, Optimized):
    objective_mix: Free[Share | None]


class Critic2023(CriticConfig, Optimized):
    pass


class Algo2023(AlgoConfig):
    name: Fixed[Literal["dreamer_v3"]]
    continue_as_probability: Free[bool]
    raw_two_hot: Fixed[bool] = False
    world_model: WorldModel2023
    actor: Actor2023
    critic: Critic2023


class Recurrent2025(Recurrent):
    hidden_size: Fixed[Size]
    blocks: Fixed[Count]

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.recurrent_state_size % self.blocks:
            raise ValueError("recurrent_state_size must be a multiple of blocks")
        return self


class WorldModel2025(WorldModelConfig):
    recurrent_model: Recurrent2025


class LossScales2025(LossScales):
    continue_: Free[NonNegative] = Field(alias="continue")
    dynamic: Free[NonNegative]
    representation: Free[NonNegative]
    policy: Free[NonNegative]
    value: Free[NonNegative]


class Algo2025(AlgoConfig):
    random_prefill: ClassVar[bool] = False

    name: Fixed[Literal["dreamer_v3_5"]]
    optimizer: Optimizer
    loss_scales: LossScales2025
    world_model: WorldModel2025
