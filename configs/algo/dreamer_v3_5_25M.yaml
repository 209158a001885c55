defaults:
  - dreamer_v3_5
  - _self_

dense_units: 384
cnn_channels_multiplier: 24
world_model:
  discrete_size: 24
  recurrent_model:
    recurrent_state_size: 3072
