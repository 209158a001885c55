# @package _global_
# Learns Pendulum on a laptop CPU in a few minutes
defaults:
  - dreamer_v3_small
  - _self_

env:
  id: Pendulum-v1
algo:
  total_steps: 8000
