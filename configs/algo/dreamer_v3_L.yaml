defaults:
  - dreamer_v3
  - _self_

dense_units: 768
mlp_layers: 4
cnn_channels_multiplier: 64
world_model:
  recurrent_model:
    recurrent_state_size: 2048
