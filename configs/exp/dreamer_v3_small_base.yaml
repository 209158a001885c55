# @package _global_
# What the laptop presets share, with constant learning rates
defaults:
  - override /algo: dreamer_v3_XS
  - override /env: gym
  - _self_

env:
  sync_env: auto
  screen_size: 32
algo:
  total_steps: 20000
  learning_starts: 500
  replay_ratio: 0.35
  overlap_envs: True
  per_rank_batch_size: 24
  per_rank_sequence_length: 8
  horizon: 10
  dynamics_horizon: 4
  gamma: 0.99
  dense_units: 128
  mlp_layers: 2
  cnn_channels_multiplier: 4
  standardize_vectors: True
  carry_vectors: True
  scale_rewards: True
  continue_as_probability: True
  continue_gradient: True
  raw_two_hot: True
  two_hot_limit: 7
  loss_scales:
    image: 0.1
    replay_value: 0.3
  world_model:
    stochastic_size: 8
    discrete_size: 4
    kl_free_nats: 0.1
    recurrent_model:
      recurrent_state_size: 64
      dense_units: 64
    transition_model:
      hidden_size: 64
    representation_model:
      hidden_size: 64
    encoder:
      mlp_layers: 1
      dense_units: 64
    reward_model:
      bins: 41
      dense_units: 64
    discount_model:
      mlp_layers: 1
      dense_units: 64
    optimizer:
      lr: 2e-3
  actor:
    squash: True
    min_std: 0.02
    max_std: 1.6
    init_std: 1.5
    ent_coef: 0.01
    entropy_target: 0.75
    entropy_half_life: 4000
    optimizer:
      lr: 5e-4
  critic:
    bins: 41
    tau: 0.1
    optimizer:
      lr: 1e-3
eval:
  greedy: True
metric:
  log_every: 500
