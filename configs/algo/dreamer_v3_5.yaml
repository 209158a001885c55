# The 2025 recipe, at size 200M.
defaults:
  - default
  - /optim@optimizer: laprop
  - _self_

name: dreamer_v3_5 # the recipe
total_steps: 50000000
replay_ratio: 0.03125
replay_context: 8
dense_units: 1024
mlp_layers: 3
cnn_channels_multiplier: 64

loss_scales:
  continue: 1.0 # weight of the continue loss
  dynamic: 1.0 # weight of the KL that trains the prior
  representation: 0.1 # weight of the KL that trains the posterior
  policy: 1.0 # weight of the actor's loss
  value: 1.0 # weight of the critic's loss on imagined states
  replay_value: 0.3

world_model:
  discrete_size: 64
  recurrent_model:
    recurrent_state_size: 8192
    hidden_size: ${algo.dense_units} # width of the blocks that h, z and the action pass first
    blocks: 8 # slices of h
  reward_model:
    mlp_layers: 1
  discount_model:
    mlp_layers: 1

actor:
  unimix: 0.0
