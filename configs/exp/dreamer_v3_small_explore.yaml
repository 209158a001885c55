# @package _global_
# The small preset for an env in which random play meets no reward
defaults:
  - dreamer_v3_small_base
  - override /exploration: p2e
  - _self_

algo:
  replay_ratio: 0.25 # an update costs twice as much
  detach_task_heads: False
  player:
    actor_type: both
  ensembles:
    n: 5
    dense_units: 64
    relative: True
    optimizer:
      lr: 1e-3
  critics_exploration:
    extrinsic:
      weight: 0
eval:
  every: 2000
