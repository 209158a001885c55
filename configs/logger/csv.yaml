_target_: lightning.fabric.loggers.CSVLogger # metrics.csv in the run folder
