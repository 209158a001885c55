# @package _global_
# Learns CartPole on a laptop CPU in a few minutes
defaults:
  - override /algo: dreamer_v3_XS
  - override /env: gym
  - _self_

env:
  id: CartPole-v1
  sync_env: True
algo:
  total_steps: 10000
  learning_starts: 512
  replay_ratio: 0.25
  per_rank_sequence_length: 16
  dense_units: 64
  mlp_layers: 2
  continue_as_probability: True
  loss_scales:
    observation: 100 # with four small numbers to reconstruct, the KL terms would drown the decoder
    replay_value: 0.3
  world_model:
    stochastic_size: 8
    discrete_size: 8
    recurrent_model:
      recurrent_state_size: 64
    reward_model:
      bins: 63
    optimizer:
      lr: 2e-3
  actor:
    optimizer:
      lr: 5e-4
  critic:
    bins: 63
    tau: 0.1
    optimizer:
      lr: 2e-3
eval:
  every: 1000
  greedy: True
  stop_at_return: 500
metric:
  log_every: 500
