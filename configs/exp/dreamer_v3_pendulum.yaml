# @package _global_
# Learns Pendulum on a laptop CPU in a few minutes
defaults:
  - dreamer_v3_cartpole
  - _self_

env:
  id: Pendulum-v1
algo:
  total_steps: 6000
  gamma: 0.99
  loss_scales:
    observation: 1
    replay_value: 0
  critic:
    tau: 0.02
eval:
  every: 0
  stop_at_return: null
