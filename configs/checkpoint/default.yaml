every: 100000 # policy steps between checkpoints; 0 is never
every_minutes: 3 # also save when the last checkpoint is this old; 0 is never
save_last: True # save when the run ends
keep_last: 5 # how many checkpoints to keep, beside the newest two saved by the clock; null keeps all
resume_from: null # a .ckpt file, a run folder, or auto
init_from: null # a .ckpt file or run folder whose weights start a new run
init_parts: null # take only these from it, such as [world_model] or [world_model.encoder,actor]; null is all
exploration_ckpt_path: null # a run that explored, whose model and task actor a new run fine-tunes
refill_replay: False # for this one resume, go on without the saved replay, which the policy then refills
restore_envs: True # on resume, replay each open episode's actions; False for real hardware
