# @package _global_
# Learns a DeepMind Control task from states on one CPU core
defaults:
  - dreamer_v3_cartpole
  - override /env: dmc
  - _self_

env:
  id: cartpole_swingup
  wrapper:
    from_pixels: False
algo:
  total_steps: 25000
  learning_starts: 1000
  gamma: 0.99
  world_model:
    stochastic_size: 16
eval:
  every: 0
  stop_at_return: null
