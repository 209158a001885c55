# The options of sheeprl-eval.
checkpoint_path: null # a .ckpt file, or a run folder for its newest checkpoint
output_dir: null # the folder in which each evaluation gets a version_<n>; null is the run's evaluation/
trust: null # run code that the checkpoint's config names: null if you have trained with it, True always, False never
episodes: 10 # how many episodes to play
seed: null # episode i is seeded with seed + i; null is the run's seed
greedy: False # take the most likely action, where the default samples
scenarios: null # a YAML file of named cases, each with any of seed, reset_options and env
baselines: [] # policies to play on the same episodes: random, a function's import path, or another run
watch: False # show the episodes in a window, at the env's own frame rate
dream: False # also save the world model's open-loop prediction beside the truth
record: null # a folder in which to save each episode as an .npz file
num_threads: 1 # torch threads; acting on one observation gains little from more
fabric:
  accelerator: auto # auto (CUDA if present, else CPU), cpu, or gpu = cuda
env: {} # changes to the run's env section, such as env.capture_video=True
