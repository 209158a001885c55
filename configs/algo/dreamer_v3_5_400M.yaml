defaults:
  - dreamer_v3_5
  - _self_

dense_units: 1536
cnn_channels_multiplier: 96
world_model:
  discrete_size: 96
  recurrent_model:
    recurrent_state_size: 12288
