# @package _global_
# Learns a DeepMind Control task from states on one CPU core
defaults:
  - dreamer_v3_cartpole
  - override /env: dmc
  - _self_

env:
  id: cartpole_swingup
  action_repeat: 4 # lets a short horizon see far enough
  wrapper:
    from_pixels: False
algo:
  total_steps: 12500 # 50,000 frames
  learning_starts: 500
  replay_ratio: 0.28
  horizon: 5
  gamma: 0.97
  dense_units: 128
  loss_scales:
    observation: 5
  world_model:
    stochastic_size: 16
    recurrent_model:
      recurrent_state_size: 128
    discount_model: # these tasks end only by their time limit
      mlp_layers: 1
      dense_units: 16
  actor:
    optimizer:
      lr: 1e-3
eval:
  every: 0
  stop_at_return: null
