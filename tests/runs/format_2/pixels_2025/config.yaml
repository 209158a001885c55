# The values in effect. Editing this file changes nothing: a resume reads the checkpoint's own config,
# and takes changes as key=value on the command line.
seed: 42
num_threads: 1
dry_run: false
float32_matmul_precision: high
torch_use_deterministic_algorithms: false
torch_backends_cudnn_benchmark: true
torch_backends_cudnn_deterministic: false
log_root: .
root_dir: .
exp_name: dreamer_v3_5_Slider
run_name: made
algo:
  name: dreamer_v3_5
  total_steps: 64
  learning_starts: 20
  replay_ratio: 1.0
  per_rank_batch_size: 3
  per_rank_sequence_length: 5
  per_rank_pretrain_steps: 0
  replay_context: 2
  train_between_episodes: false
  run_test: false
  gamma: 0.996996996996997
  lmbda: 0.95
  horizon: 3
  unimix: 0.01
  dense_units: 8
  mlp_layers: 1
  cnn_channels_multiplier: 2
  dense_act: torch.nn.SiLU
  cnn_act: torch.nn.SiLU
  cnn_keys:
    encoder: null
    decoder: null
  mlp_keys:
    encoder: null
    decoder: null
  compile:
    enabled: false
    mode: default
  loss_scales:
    observation: 1.0
    replay_value: 0.3
    image: 1.0
    cloning: 0.0
    reward: 1.0
    continue: 1.0
    dynamic: 1.0
    representation: 0.1
    policy: 1.0
    value: 1.0
  world_model:
    stochastic_size: 3
    discrete_size: 4
    kl_free_nats: 1.0
    decoupled_rssm: false
    encoder:
      mlp_layers: 1
      dense_units: 8
      cnn_channels_multiplier: 2
    observation_model:
      mlp_layers: 1
      dense_units: 8
      cnn_channels_multiplier: 2
    recurrent_model:
      recurrent_state_size: 16
      hidden_size: 8
      blocks: 8
    transition_model:
      hidden_size: 8
    representation_model:
      hidden_size: 8
    reward_model:
      mlp_layers: 1
      dense_units: 8
      bins: 15
    discount_model:
      mlp_layers: 1
      dense_units: 8
  actor:
    mlp_layers: 1
    dense_units: 8
    ent_coef: 0.0003
    unimix: 0.0
    min_std: 0.1
    max_std: 1.0
    init_std: 2.0
    action_clip: 1.0
    moments:
      decay: 0.99
      max: 1.0
      percentile:
        low: 0.05
        high: 0.95
    squash: false
    entropy_target: null
    entropy_half_life: null
  critic:
    mlp_layers: 1
    dense_units: 8
    bins: 15
    tau: 0.02
    per_rank_target_network_update_freq: 1
  capture_graph: false
  overlap_envs: auto
  standardize_vectors: false
  carry_vectors: false
  scale_rewards: false
  continue_gradient: false
  dynamics_horizon: null
  two_hot_limit: 20.0
  detach_task_heads: false
  ensembles: null
  critics_exploration: {}
  intrinsic_reward_multiplier: 1.0
  player:
    actor_type: task
  optimizer:
    _target_: sheeprl.nn.laprop.LaProp
    lr: 4.0e-05
    eps: 1.0e-20
    betas:
    - 0.9
    - 0.999
    agc: 0.3
    warmup: 0
env:
  id: Slider
  num_envs: 2
  sync_env: true
  screen_size: 32
  action_repeat: 1
  grayscale: false
  clip_rewards: false
  capture_video: false
  max_episode_steps: null
  reward_as_observation: false
  action_mask_key: action_mask
  step_timeout: 600.0
  wrapper:
    _target_: tests.support.stored_env.Slider
  wrappers: []
  image_layout: null
  info_keys: []
  reset_options: null
  seed_every_episode: true
  own_seed_and_rank: true
  vectorized: false
  autoreset_mode: null
buffer:
  size: 32
  memmap: true
  checkpoint: true
  online: true
  load_from_exploration: false
checkpoint:
  every: 100000
  every_minutes: 30.0
  save_last: true
  keep_last: 5
  resume_from: null
  init_from: null
  restore_envs: true
  refill_replay: false
  init_parts: null
  exploration_ckpt_path: null
fabric:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
metric:
  log_every: 16
  log_level: 1
  disable_timer: true
  dream_every: 0
  logger:
    _target_: lightning.fabric.loggers.CSVLogger
eval:
  every: 0
  episodes: 2
  greedy: false
  stop_at_return: null
  metric: return
  env: {}
data:
  source: []
  share: 0.25
  offline: false
  accept_changes: false
