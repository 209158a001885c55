_target_: lightning.pytorch.loggers.WandbLogger # needs the wandb extra
project: sheeprl # the W&B project
name: ${run_name} # the run's name there
offline: False # write locally, for `wandb sync` to upload later
