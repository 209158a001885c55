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
  dynamics_horizon: 10
  imagine_from: 4
  loss_scales:
    cloning: 0.02
  world_model:
    lr_half_life: 4000
    optimizer:
      lr: 3e-3
  actor:
    lr_half_life: 2000
    optimizer:
      lr: 1.5e-3
  critic:
    optimizer:
      lr: 2e-3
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
