# @package _global_
# Learns a small env of your own on a laptop CPU, with nothing to tune
defaults:
  - dreamer_v3_small_base
  - _self_

algo:
  per_rank_batch_size: 16
  per_rank_sequence_length: 6
  gamma: 0.995
  imagine_from: 4
  world_model:
    lr_half_life: 4000
    optimizer:
      lr: 3e-3
  actor:
    lr_half_life: 1000
    optimizer:
      lr: 1.5e-3
  critic:
    optimizer:
      lr: 2e-3
buffer:
  recent_share: 0.25
