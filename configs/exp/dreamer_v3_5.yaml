# @package _global_
# The 2025 recipe at size 200M; Atari Pong unless you name another env
defaults:
  - override /algo: dreamer_v3_5_200M
  - override /env: atari
  - _self_

env:
  num_envs: 16
buffer:
  size: 5000000
  online: True
