# @package _global_
# Learns a DeepMind Control task from states on one CPU core
defaults:
  - dreamer_v3_cartpole
  - override /env: dmc
  - _self_

env:
  id: cartpole_swingup
  num_envs: 2
  action_repeat: 3 # lets a short horizon see far enough
  wrapper:
    from_pixels: False
algo:
  total_steps: 16666 # 50,000 frames
  learning_starts: 670
  replay_ratio: 0.4
  horizon: 5
  gamma: 0.965
  dense_units: 128
  loss_scales:
    observation: 5
  world_model:
    stochastic_size: 32
    discrete_size: 4
    recurrent_model:
      recurrent_state_size: 128
    reward_model:
      mlp_layers: 1
      bins: 255
    discount_model: # these tasks end only by their time limit
      mlp_layers: 1
      dense_units: 16
    optimizer:
      lr: 3e-3
  actor:
    optimizer:
      lr: 1e-3
  critic:
    bins: 255
eval:
  every: 0
  stop_at_return: null
