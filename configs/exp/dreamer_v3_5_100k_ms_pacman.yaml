# @package _global_
# Atari 100k, Ms. Pac-Man, with the 2025 recipe
defaults:
  - dreamer_v3_5
  - _self_

env:
  id: MsPacmanNoFrameskip-v4
  num_envs: 1
algo:
  total_steps: 100000
  replay_ratio: 0.25
buffer:
  size: 100000
