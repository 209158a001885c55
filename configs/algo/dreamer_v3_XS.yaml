defaults:
  - dreamer_v3
  - _self_

dense_units: 256
mlp_layers: 1
cnn_channels_multiplier: 24
world_model:
  recurrent_model:
    recurrent_state_size: 256
