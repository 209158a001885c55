# @package _global_
# Learns CartPole on a laptop CPU in a minute or two
defaults:
  - dreamer_v3_small
  - _self_

env:
  id: CartPole-v1
algo:
  total_steps: 10000
eval:
  every: 1000
  stop_at_return: 500
