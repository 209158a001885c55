num_threads: 1
float32_matmul_precision: high
dry_run: false
seed: 42
torch_use_deterministic_algorithms: false
torch_backends_cudnn_benchmark: true
torch_backends_cudnn_deterministic: false
cublas_workspace_config: null
exp_name: dreamer_v3_Scripted
run_name: b
root_dir: a
log_root: logs/runs
algo:
  name: dreamer_v3
  total_steps: 48
  per_rank_batch_size: 2
  run_test: false
  cnn_keys:
    encoder: []
    decoder: []
  mlp_keys:
    encoder:
    - leg
    - arm
    decoder:
    - arm
    - leg
  world_model:
    optimizer:
      _target_: torch.optim.Adam
      lr: 0.01
      eps: 1.0e-08
      weight_decay: 0
      betas:
      - 0.9
      - 0.999
      fused: true
    discrete_size: 4
    stochastic_size: 3
    kl_dynamic: 0.5
    kl_representation: 0.1
    kl_free_nats: 1.0
    kl_regularizer: 1.0
    continue_scale_factor: 1.0
    clip_gradients: 1000.0
    decoupled_rssm: true
    learnable_initial_recurrent_state: true
    encoder:
      cnn_channels_multiplier: 2
      cnn_act: torch.nn.SiLU
      dense_act: torch.nn.SiLU
      mlp_layers: 2
      cnn_layer_norm:
        cls: sheeprl.models.models.LayerNormChannelLast
        kw:
          eps: 0.001
      mlp_layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
      dense_units: 6
    recurrent_model:
      recurrent_state_size: 8
      layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
      dense_units: 6
    transition_model:
      hidden_size: 5
      dense_act: torch.nn.SiLU
      layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
    representation_model:
      hidden_size: 7
      dense_act: torch.nn.SiLU
      layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
    observation_model:
      cnn_channels_multiplier: 2
      cnn_act: torch.nn.SiLU
      dense_act: torch.nn.SiLU
      mlp_layers: 2
      cnn_layer_norm:
        cls: sheeprl.models.models.LayerNormChannelLast
        kw:
          eps: 0.001
      mlp_layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
      dense_units: 6
    reward_model:
      dense_act: torch.nn.SiLU
      mlp_layers: 2
      layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
      dense_units: 6
      bins: 15
    discount_model:
      learnable: true
      dense_act: torch.nn.SiLU
      mlp_layers: 2
      layer_norm:
        cls: sheeprl.models.models.LayerNorm
        kw:
          eps: 0.001
      dense_units: 6
  actor:
    optimizer:
      _target_: torch.optim.Adam
      lr: 0.01
      eps: 1.0e-05
      weight_decay: 0
      betas:
      - 0.9
      - 0.999
      fused: true
    cls: sheeprl.algos.dreamer_v3.agent.Actor
    ent_coef: 0.0003
    objective_mix: null
    min_std: 0.1
    max_std: 1.0
    init_std: 2.0
    dense_act: torch.nn.SiLU
    mlp_layers: 2
    layer_norm:
      cls: sheeprl.models.models.LayerNorm
      kw:
        eps: 0.001
    dense_units: 6
    clip_gradients: 100.0
    unimix: 0.01
    action_clip: 1.0
    moments:
      decay: 0.99
      max: 1.0
      percentile:
        low: 0.05
        high: 0.95
  critic:
    optimizer:
      _target_: torch.optim.Adam
      lr: 0.003
      eps: 1.0e-05
      weight_decay: 0
      betas:
      - 0.9
      - 0.999
      fused: true
    dense_act: torch.nn.SiLU
    mlp_layers: 2
    layer_norm:
      cls: sheeprl.models.models.LayerNorm
      kw:
        eps: 0.001
    dense_units: 6
    per_rank_target_network_update_freq: 1
    tau: 0.02
    bins: 15
    clip_gradients: 100.0
  gamma: 0.996996996996997
  lmbda: 0.95
  horizon: 2
  normalize_actions: true
  replay_ratio: 1
  learning_starts: 16
  per_rank_pretrain_steps: 0
  per_rank_sequence_length: 4
  compile:
    enabled: false
    mode: reduce-overhead
    player: true
  cnn_layer_norm:
    cls: sheeprl.models.models.LayerNormChannelLast
    kw:
      eps: 0.001
  mlp_layer_norm:
    cls: sheeprl.models.models.LayerNorm
    kw:
      eps: 0.001
  dense_units: 6
  mlp_layers: 2
  dense_act: torch.nn.SiLU
  cnn_act: torch.nn.SiLU
  unimix: 0.01
  hafner_initialization: true
  player:
    discrete_size: 4
buffer:
  size: 48
  memmap: true
  memmap_dir: null
  validate_args: false
  from_numpy: false
  checkpoint: true
  online: false
checkpoint:
  every: 100000
  resume_from: null
  save_last: true
  keep_last: 5
  memmap_buffer: reference
distribution:
  validate_args: false
  type: auto
env:
  id: Scripted
  num_envs: 1
  frame_stack: -1
  sync_env: true
  screen_size: 32
  action_repeat: 1
  grayscale: false
  clip_rewards: false
  capture_video: false
  frame_stack_dilation: 1
  actions_as_observation:
    num_stack: -1
    noop: You MUST define the NOOP
    dilation: 1
  max_episode_steps: null
  reward_as_observation: false
  wrapper:
    _target_: env.Scripted
    id: Scripted
    render_mode: rgb_array
    pixels: false
    continuous: true
  mask_velocities: false
fabric:
  _target_: lightning.fabric.Fabric
  devices: 1
  num_nodes: 1
  strategy: auto
  accelerator: cpu
  precision: 32-true
  callbacks:
  - _target_: sheeprl.utils.callback.CheckpointCallback
    keep_last: 5
    memmap_buffer: reference
metric:
  log_every: 5000
  disable_timer: false
  log_level: 1
  sync_on_compute: false
  aggregator:
    _target_: sheeprl.utils.metric.MetricAggregator
    raise_on_missing: false
    metrics:
      Rewards/rew_avg:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Game/ep_len_avg:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/world_model_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/value_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/policy_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/observation_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/reward_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/state_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Loss/continue_loss:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      State/kl:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      State/post_entropy:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      State/prior_entropy:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Grads/world_model:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Grads/actor:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
      Grads/critic:
        _target_: torchmetrics.MeanMetric
        sync_on_compute: false
  logger:
    _target_: lightning.fabric.loggers.TensorBoardLogger
    name: b
    root_dir: logs/runs/a
    version: null
    default_hp_metric: true
    prefix: ''
    sub_dir: null
model_manager:
  disabled: true
  models:
    world_model:
      model_name: dreamer_v3_Scripted_world_model
      description: DreamerV3 World Model used in Scripted Environment
      tags: {}
    actor:
      model_name: dreamer_v3_Scripted_actor
      description: DreamerV3 Actor used in Scripted Environment
      tags: {}
    critic:
      model_name: dreamer_v3_Scripted_critic
      description: DreamerV3 Critic used in Scripted Environment
      tags: {}
    target_critic:
      model_name: dreamer_v3_Scripted_target_critic
      description: DreamerV3 Target Critic used in Scripted Environment
      tags: {}
    moments:
      model_name: dreamer_v3_Scripted_moments
      description: DreamerV3 Moments used in Scripted Environment
      tags: {}
