# @package _global_
# Atari 100k, Boxing
defaults:
  - dreamer_v3_100k_ms_pacman
  - _self_

env:
  id: BoxingNoFrameskip-v4
