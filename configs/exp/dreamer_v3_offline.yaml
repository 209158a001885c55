# @package _global_
# Learns from the episodes in data.source alone; an env that you name serves only to evaluate
defaults:
  - dreamer_v3_small_base
  - /optim@algo.ensembles.optimizer: adam
  - _self_

data:
  offline: True
env:
  id: no_env
algo:
  total_steps: 6000 # updates
  loss_scales:
    cloning: 0.02
  ensembles:
    n: 5
    mlp_layers: 2
    dense_units: 64
    relative: True
    penalty: 0.5
    clip_gradients: 100
    optimizer:
      lr: 1e-3
      eps: 1e-5
eval:
  every: 1000
