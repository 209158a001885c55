defaults:
  - _self_
  - /logger@logger: tensorboard

log_every: 5000 # policy steps between logged averages; 0 logs only at the end
log_level: 1 # 0 prints warnings only; the logs are written either way
disable_timer: False # leave out the Time/ tags
dream_every: 0 # policy steps between open-loop predictions of a replayed window; 0 is never
aggregator:
  metrics: {} # a torchmetrics metric by tag, in place of that tag's mean
