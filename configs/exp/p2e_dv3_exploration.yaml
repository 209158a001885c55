# @package _global_
# Plan2Explore with the 2023 recipe at size XL; Atari Pong unless you name another env
defaults:
  - dreamer_v3
  - override /algo: dreamer_v3_XL
  - override /exploration: p2e
  - _self_

root_dir: p2e_dv3_exploration/${file_name:${env.id}}
exp_name: p2e_dv3_exploration_${env.id}
