defaults:
  - _self_
  - algo: dreamer_v3_S
  - buffer: default
  - checkpoint: default
  - data: default
  - env: gym
  - exploration: null
  - fabric: default
  - metric: default
  - model_manager: null
  # Placed at the root from here, so that a preset works with or without its `@package` line.
  - exp@_global_: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 42 # every random stream of the run derives from it
num_threads: auto # torch threads per rank; null is its share of the cores, and auto as many of those as the model can use
trust: null # run code that a resumed config names: null if you have trained with it, True always, False never
dry_run: False # collect one window, make one update, stop
float32_matmul_precision: high # highest, high (TF32 on recent GPUs) or medium
torch_use_deterministic_algorithms: False # an exact resume on CUDA needs True
torch_backends_cudnn_benchmark: True # let cuDNN time its kernels and keep the fastest
torch_backends_cudnn_deterministic: False # restrict cuDNN to deterministic kernels

# A run's folder is <log_root>/<root_dir>/<run_name>/version_<n>.
log_root: logs/runs # holds all runs
root_dir: ${algo.name}/${file_name:${env.id}} # groups the runs of one task
exp_name: ${algo.name}_${env.id} # the middle of run_name, and the curve's label in sheeprl-plot
run_name: ${now:%Y-%m-%d_%H-%M-%S}_${file_name:${exp_name}}_${seed} # fix it to use checkpoint.resume_from=auto

eval:
  every: 0 # policy steps between evaluations during training; 0 is never
  episodes: 10 # episodes per evaluation, and in the test after training
  greedy: False # take the most likely action, where the default samples
  stop_at_return: null # end the run once an evaluation's mean of eval.metric is as good as this
  metric: return # or a key of `info`; the best mean is kept as best.ckpt
  mode: max # or min, for a metric that is a cost
  same_episodes: True # every evaluation plays the same episodes; False draws new ones each time
  env: {} # changes to the env section for evaluating, such as eval.env.wrapper.level=7

hydra:
  output_subdir: null
  sweep:
    dir: ${log_root}/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
