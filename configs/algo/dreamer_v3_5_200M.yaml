defaults:
  - dreamer_v3_5
