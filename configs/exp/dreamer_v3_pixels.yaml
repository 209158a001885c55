# @package _global_
# Learns a game from its pixels on a laptop CPU, with nothing to tune
defaults:
  - dreamer_v3_small_base
  - _self_

env:
  screen_size: 64
  simulator_state: False
algo:
  total_steps: 100000
  learning_starts: 1000
  replay_ratio: 0.4
  per_rank_batch_size: 16
  per_rank_sequence_length: 16
  horizon: 12
  imagine_from: 4
  coarse_side: 16
  loss_scales:
    image: 50
    reward: 5
  world_model:
    stochastic_size: 16
    discrete_size: 16
    kl_free_nats: 1.0
    kl_representation: 0.03
    lr_half_life: 13000
    temperature: 0.5
    recurrent_model:
      recurrent_state_size: 192
      dense_units: 128
    transition_model:
      hidden_size: 128
    representation_model:
      hidden_size: 192
    encoder:
      dense_units: 256
    observation_model:
      dense_units: 256
    reward_model:
      mlp_layers: 1
      dense_units: 128
  actor:
    entropy_half_life: 16000
  critic:
    optimizer:
      lr: 5e-4
buffer:
  recent_share: 0.25
  reward_share: 0.2
eval:
  greedy: False
metric:
  log_every: 1000
