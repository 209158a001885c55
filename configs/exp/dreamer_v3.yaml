# @package _global_
# The 2023 recipe at size S; Atari Pong unless you name another env
defaults:
  - override /algo: dreamer_v3_S
  - override /env: atari
  - _self_
