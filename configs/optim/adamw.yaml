defaults:
  - adam
  - _self_

_target_: torch.optim.AdamW # Adam with decoupled weight decay; runs fused
