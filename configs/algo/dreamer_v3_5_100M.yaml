defaults:
  - dreamer_v3_5
  - _self_

dense_units: 768
cnn_channels_multiplier: 48
world_model:
  discrete_size: 48
  recurrent_model:
    recurrent_state_size: 6144
