# @package _global_
# DeepMind Control walker_walk from pixels
defaults:
  - dreamer_v3
  - override /env: dmc
  - _self_

env:
  id: walker_walk
  wrapper:
    from_vectors: False
algo:
  total_steps: 500000
  replay_ratio: 0.5
  learning_starts: 1300
buffer:
  size: 500000
fabric:
  precision: auto
