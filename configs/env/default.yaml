id: ??? # the env's name within its suite
num_envs: 4 # envs per rank
sync_env: False # step the envs in the training process; False gives each its own process; auto does so for slow ones
screen_size: 64 # images are resized to this side: 32, 64, 96 or 128
action_repeat: 1 # env frames per policy step; their rewards are summed
grayscale: False # turn colour images grey
clip_rewards: False # train on tanh(reward); reported returns stay unclipped
capture_video: False # record evaluation, and training episodes 0, 1, 2, 4, 8, ... of the first env
max_episode_steps: null # policy steps before an episode is cut; null or -1 is the env's own limit
simulator_state: True # a suite that renders a simulator also offers its true state
reward_as_observation: False # add the last reward as the observation key `reward`
action_bound: null # how far an action may go on a side that its Box leaves unbounded; null refuses such a Box
action_mask_key: action_mask # the observation key, if there is one, that marks the legal actions
step_timeout: 600 # seconds a reset or step may take before the env is rebuilt; null waits forever
image_layout: null # HWC or CHW, or one of them by key; null puts the channels first if that axis is the shortest
info_keys: [] # keys of `info` to log for each episode: a list for their last values, or {key: last, sum, mean, max or min}
reset_options: null # passed to every reset
seed_every_episode: True # False gives an env's first reset seed + its index, and later ones no seed
own_seed_and_rank: True # a key seed or rank under env.wrapper becomes seed + the env's index, or that index
vectorized: False # env.id or the target gives one vector env of num_envs
autoreset_mode: null # of a vector env: next_step, same_step or disabled; null is what its metadata says
wrappers: [] # import paths, or a `_target_` and its arguments each, applied in order
wrapper: ??? # a `_target_` that builds one env, and its arguments
