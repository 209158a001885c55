# @package _global_
# Crafter at size XL
defaults:
  - dreamer_v3
  - override /algo: dreamer_v3_XL
  - override /env: crafter
  - _self_

env:
  num_envs: 1
  reward_as_observation: True
algo:
  total_steps: 1000000
  replay_ratio: 0.5
  mlp_keys:
    decoder: []
