defaults:
  - dreamer_v3
  - _self_

dense_units: 512
mlp_layers: 2
cnn_channels_multiplier: 32
world_model:
  recurrent_model:
    recurrent_state_size: 512
