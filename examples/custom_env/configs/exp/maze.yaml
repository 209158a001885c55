# @package _global_
# The maze of examples/custom_env, on the small networks of the CartPole preset
defaults:
  - dreamer_v3_cartpole
  - _self_

env:
  id: maze:Maze-v0
  wrapper:
    size: 4 # goes to Maze(size=...)
algo:
  total_steps: 2_500
  horizon: 8
  gamma: 0.95
  loss_scales:
    observation: 10
eval:
  every: 0
  stop_at_return: null
