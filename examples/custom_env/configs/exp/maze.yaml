# @package _global_
# The maze of examples/custom_env, on the small preset
defaults:
  - dreamer_v3_small
  - _self_

env:
  id: maze:Maze-v0
  wrapper:
    size: 4 # goes to Maze(size=...)
algo:
  total_steps: 2_500
