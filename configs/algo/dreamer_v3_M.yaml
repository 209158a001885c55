defaults:
  - dreamer_v3
  - _self_

dense_units: 640
mlp_layers: 3
cnn_channels_multiplier: 48
world_model:
  recurrent_model:
    recurrent_state_size: 1024
