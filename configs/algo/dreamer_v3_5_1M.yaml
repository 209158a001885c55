defaults:
  - dreamer_v3_5
  - _self_

dense_units: 64
cnn_channels_multiplier: 4
world_model:
  discrete_size: 4
  recurrent_model:
    recurrent_state_size: 512
