# @package _global_
# DeepMind Control walker_walk from pixels, with the 2025 recipe
defaults:
  - dreamer_v3_5
  - override /algo: dreamer_v3_5_12M
  - override /env: dmc
  - _self_

env:
  id: walker_walk
  wrapper:
    from_vectors: False
algo:
  total_steps: 500000
  replay_ratio: 0.5
buffer:
  size: 500000
