# @package _global_
# Learns a DeepMind Control task from states on one CPU core
defaults:
  - dreamer_v3_small_base
  - override /env: dmc
  - _self_

env:
  id: cartpole_swingup
  wrapper:
    from_pixels: False
algo:
  total_steps: 25000 # 50,000 frames
  replay_ratio: 0.75
  per_rank_batch_size: 32
  gamma: 0.98
