size: 1000000 # newest rows to sample from, over all envs and ranks
memmap: True # keep rows in files under the run folder; False keeps them in RAM
checkpoint: True # make the rows part of each checkpoint; an exact resume needs it
online: False # train on each new window once, oldest first, before drawing uniformly
recent_share: 0.0 # of each batch's windows, rounded down, that favour the newest rows
reward_share: 0.0 # of them, at most, that lead up to a reward
load_from_exploration: False # start from the replay of the run in checkpoint.exploration_ckpt_path
