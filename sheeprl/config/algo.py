"""The `algo` section, for each recipe."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sheeprl.config.section import Count, CountOrZero, NonNegative, Positive, Section, Share, Target

Bins = Annotated[int, Field(ge=2)]


class Keys(Section):
    encoder: tuple[str, ...] | None
    decoder: tuple[str, ...] | None


class Compile(Section):
    enabled: bool
    mode: Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"] | None


class Network(Section):
    mlp_layers: Count
    dense_units: Count


class ImageNetwork(Network):
    cnn_channels_multiplier: Count


class TwoHotNetwork(Network):
    bins: Bins


class LatentNetwork(Section):
    hidden_size: Count


class Recurrent(Section):
    recurrent_state_size: Count


class WorldModelConfig(Section):
    stochastic_size: Count
    discrete_size: Bins
    kl_free_nats: NonNegative
    decoupled_rssm: bool
    encoder: ImageNetwork
    observation_model: ImageNetwork
    recurrent_model: Recurrent
    transition_model: LatentNetwork
    representation_model: LatentNetwork
    reward_model: TwoHotNetwork
    discount_model: Network


class Percentiles(Section):
    low: Share
    high: Share

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class Moments(Section):
    decay: Share
    max: Positive
    percentile: Percentiles


class ActorConfig(Network):
    ent_coef: NonNegative
    unimix: Share
    min_std: Positive
    max_std: Positive
    init_std: float
    action_clip: NonNegative
    moments: Moments

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_std > self.max_std:
            raise ValueError("min_std must not be above max_std")
        return self


class CriticConfig(TwoHotNetwork):
    tau: Share
    per_rank_target_network_update_freq: Count


class LossScales(Section):
    observation: NonNegative
    replay_value: NonNegative


class AlgoConfig(Section):
    """What the recipes share."""

    random_prefill: ClassVar[bool] = True  # or the untrained policy collects until learning starts

    name: str
    total_steps: Count
    learning_starts: CountOrZero
    replay_ratio: Positive
    per_rank_batch_size: Count
    per_rank_sequence_length: Annotated[int, Field(ge=2)]
    per_rank_pretrain_steps: CountOrZero
    replay_context: CountOrZero
    train_between_episodes: bool
    run_test: bool
    gamma: Share
    lmbda: Share
    horizon: Count
    unimix: Share
    dense_units: Count
    mlp_layers: Count
    cnn_channels_multiplier: Count
    dense_act: str
    cnn_act: str
    cnn_keys: Keys
    mlp_keys: Keys
    compile: Compile
    loss_scales: LossScales
    world_model: WorldModelConfig
    actor: ActorConfig
    critic: CriticConfig

    @property
    def window(self) -> int:
        """Consecutive rows of one env that an update reads."""
        return self.replay_context + self.per_rank_sequence_length


class Optimized(Section):
    optimizer: Target
    clip_gradients: NonNegative | None


class Recurrent2023(Recurrent):
    dense_units: Count


class WorldModel2023(WorldModelConfig, Optimized):
    kl_dynamic: NonNegative
    kl_representation: NonNegative
    kl_regularizer: NonNegative
    continue_scale_factor: NonNegative
    learnable_initial_recurrent_state: bool
    recurrent_model: Recurrent2023


class Actor2023(ActorConfig, Optimized):
    objective_mix: Share | None


class Critic2023(CriticConfig, Optimized):
    pass


class Algo2023(AlgoConfig):
    name: Literal["dreamer_v3"]
    continue_as_probability: bool
    world_model: WorldModel2023
    actor: Actor2023
    critic: Critic2023


class Recurrent2025(Recurrent):
    hidden_size: Count
    blocks: Count

    @model_validator(mode="after")
    def _divisible(self) -> Self:
        if self.recurrent_state_size % self.blocks:
            raise ValueError("recurrent_state_size must be a multiple of blocks")
        return self


class WorldModel2025(WorldModelConfig):
    recurrent_model: Recurrent2025


class LossScales2025(LossScales):
    reward: NonNegative
    continue_: NonNegative = Field(alias="continue")
    dynamic: NonNegative
    representation: NonNegative
    policy: NonNegative
    value: NonNegative


class Algo2025(AlgoConfig):
    random_prefill: ClassVar[bool] = False

    name: Literal["dreamer_v3_5"]
    optimizer: Target
    loss_scales: LossScales2025
    world_model: WorldModel2025
