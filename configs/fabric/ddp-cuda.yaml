defaults:
  - default
  - _self_

accelerator: cuda
devices: auto
strategy: ddp
