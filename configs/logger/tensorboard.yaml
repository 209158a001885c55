_target_: lightning.fabric.loggers.TensorBoardLogger # event files in the run folder
