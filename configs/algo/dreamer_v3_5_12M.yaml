defaults:
  - dreamer_v3_5
  - _self_

dense_units: 256
cnn_channels_multiplier: 16
world_model:
  discrete_size: 16
  recurrent_model:
    recurrent_state_size: 2048
