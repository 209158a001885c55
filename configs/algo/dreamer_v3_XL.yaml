defaults:
  - dreamer_v3
