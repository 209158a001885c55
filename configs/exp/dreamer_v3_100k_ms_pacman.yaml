# @package _global_
# Atari 100k, Ms. Pac-Man
defaults:
  - dreamer_v3
  - _self_

env:
  id: MsPacmanNoFrameskip-v4
  num_envs: 1
algo:
  total_steps: 100000
buffer:
  size: 100000
