# The 2023 recipe, at size XL.
defaults:
  - default
  - /optim@world_model.optimizer: adam
  - /optim@actor.optimizer: adam
  - /optim@critic.optimizer: adam
  - _self_

name: dreamer_v3 # the recipe
dense_units: 1024
mlp_layers: 5
cnn_channels_multiplier: 96
continue_as_probability: False # imagination discounts by the predicted probability of going on, not its mode
raw_two_hot: False # rewards and values are averaged in their own space, as in the 2025 recipe, not in symlog space

world_model:
  kl_dynamic: 0.5 # weight of the KL that trains the prior
  kl_representation: 0.1 # weight of the KL that trains the posterior
  kl_regularizer: 1.0 # weight of both
  continue_scale_factor: 1.0 # weight of the continue loss
  learnable_initial_recurrent_state: True # learn the h that starts an episode
  clip_gradients: 1000.0 # greatest gradient norm; null or 0 is no limit
  recurrent_model:
    recurrent_state_size: 4096
    dense_units: ${algo.dense_units} # width of the block before the GRU

actor:
  objective_mix: null # 1 is REINFORCE, 0 back-propagates through the dynamics; null is 0 for purely continuous actions, else 1
  clip_gradients: 100.0 # greatest gradient norm; null or 0 is no limit
  optimizer:
    lr: 8e-5
    eps: 1e-5

critic:
  clip_gradients: 100.0 # greatest gradient norm; null or 0 is no limit
  optimizer:
    lr: 8e-5
    eps: 1e-5
