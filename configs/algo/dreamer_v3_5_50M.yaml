defaults:
  - dreamer_v3_5
  - _self_

dense_units: 512
cnn_channels_multiplier: 32
world_model:
  discrete_size: 32
  recurrent_model:
    recurrent_state_size: 4096
