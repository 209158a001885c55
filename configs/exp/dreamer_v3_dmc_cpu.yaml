# @package _global_
# Learns a DeepMind Control task from states on one CPU core
defaults:
  - override /algo: dreamer_v3_XS
  - override /env: dmc
  - _self_

env:
  id: cartpole_swingup
  num_envs: 2
  sync_env: True
  action_repeat: 3 # lets a short horizon see far enough
  wrapper:
    from_pixels: False
algo:
  total_steps: 16666 # 50,000 frames
  learning_starts: 670
  replay_ratio: 0.4
  per_rank_sequence_length: 16
  horizon: 5
  gamma: 0.965
  dense_units: 128
  mlp_layers: 2
  continue_as_probability: True
  loss_scales:
    observation: 5
    replay_value: 0.3
  world_model:
    stochastic_size: 32
    discrete_size: 4
    recurrent_model:
      recurrent_state_size: 128
    reward_model:
      mlp_layers: 1
    discount_model: # these tasks end only by their time limit
      mlp_layers: 1
      dense_units: 16
    optimizer:
      lr: 3e-3
  actor:
    optimizer:
      lr: 1e-3
  critic:
    tau: 0.1
    optimizer:
      lr: 2e-3
eval:
  greedy: True
metric:
  log_every: 500
