# @package algo
# Plan2Explore, on top of either recipe.
defaults:
  - /optim@ensembles.optimizer: adam
  - _self_

detach_task_heads: True
player:
  actor_type: exploration
ensembles:
  n: 8 # members
  mlp_layers: ${algo.mlp_layers} # blocks in each
  dense_units: ${algo.dense_units} # their width
  relative: False # disagreement is the members' deviation over its running mean on replayed rows, not their variance
  penalty: 0 # what the task's actor loses for each unit by which that exceeds 1
  clip_gradients: 100 # greatest gradient norm; null or 0 is no limit
  optimizer:
    lr: 1e-4
    eps: 1e-5
critics_exploration:
  intrinsic:
    weight: 0.1
    reward_type: intrinsic
  extrinsic:
    weight: 1.0
    reward_type: task
