# @package _global_
# A DeepMind Control task from states, with the 2025 recipe
defaults:
  - dreamer_v3_5
  - override /algo: dreamer_v3_5_1M
  - override /env: dmc
  - _self_

env:
  id: walker_walk
  action_repeat: 1
  wrapper:
    from_pixels: False
algo:
  total_steps: 500000
  replay_ratio: 1
buffer:
  size: 500000
