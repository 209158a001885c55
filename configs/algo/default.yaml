# What the two recipes share. Each size file sets the widths.
total_steps: 5000000 # policy steps in the whole run
learning_starts: 1024 # policy steps collected before the first update
replay_ratio: 1 # updates per policy step
per_rank_batch_size: 16 # windows per update
per_rank_sequence_length: 64 # rows per window
per_rank_pretrain_steps: 0 # extra updates when learning starts
replay_context: 0 # rows before each window that warm up the state, without gradient
train_between_episodes: False # hold the updates back until an episode ends
run_test: True # evaluate for eval.episodes after training

gamma: 0.996996996996997 # discount, 1 - 1/333
lmbda: 0.95 # lambda of the lambda returns
horizon: 15 # steps of imagination
imagine_from: null # imagination starts from at most this many rows at the end of each window; null is from all
dynamics_horizon: null # at most this many, where the actor's gradient passes through the dynamics
unimix: 0.01 # share of uniform probability mixed into each latent
two_hot_limit: 20 # the bins of rewards and values reach this far in symlog space

standardize_vectors: False # read each number in deviations from its running mean, in place of symlog
carry_vectors: False # keep the vectors in the model's state, and predict how they change
coarse_side: null # 8, 16 or 32: MLPs read and predict a view of the images with this many cells a side, in place of the conv stacks
scale_rewards: False # divide rewards by their running root mean square
continue_gradient: False # the actor's gradient through the dynamics also passes through the probability of going on
detach_task_heads: False # the reward and continue losses do not shape the model's state

# Exploration, which `exploration=p2e` sets up.
ensembles: null # networks whose disagreement shows what the model does not know
critics_exploration: {} # the explorer's critics by name, each with a weight and a reward_type: intrinsic or task
intrinsic_reward_multiplier: 1 # of the ensemble's disagreement, as the explorer's reward
player:
  actor_type: task # the actor that collects: task, exploration, or both by turns of an episode

plugins: # your own torch.nn.Modules, each a _target_ and its arguments
  image_encoder: null # in place of the conv stack
  core: null # in place of the GRU
  losses: {} # by name, added to the world model's loss

dense_units: ??? # width of the MLPs
mlp_layers: ??? # blocks per MLP
cnn_channels_multiplier: ??? # base width of the conv stacks
dense_act: torch.nn.SiLU # activation of the MLPs
cnn_act: torch.nn.SiLU # activation of the conv stacks

# With both encoder lists null, every key of the space is used and sorted by its kind.
cnn_keys:
  encoder: null # observation keys read as images
  decoder: null # those to reconstruct; null is the encoder's
mlp_keys:
  encoder: null # observation keys read as vectors
  decoder: null # those to reconstruct; null is the encoder's

capture_graph: True # replay the update as one graph of kernels: on one GPU, or for a small model on a CPU
overlap_envs: auto # choose the next actions before the updates, so the envs step while the agent trains; auto is on a GPU
compile:
  enabled: False # torch.compile the step functions
  mode: default # default or max-autotune-no-cudagraphs; reduce-overhead and max-autotune also imply capture_graph

loss_scales:
  observation: 1.0 # weight of the decoder's loss
  image: 1.0 # weight of the images within it
  reward: 1.0 # weight of the reward loss
  replay_value: 0.0 # weight of the critic's loss on replayed rows
  cloning: 0.0 # weight of the actor's error on the actions in data.source

world_model:
  stochastic_size: 32 # latents per state (S)
  discrete_size: 32 # classes per latent (C)
  kl_free_nats: 1.0 # a KL term below this has no gradient
  lr_half_life: null # updates in which the rate of the optimizer that trains it halves, down to an eighth; null keeps it
  temperature: null # imagination draws z from the prior's logits over this, without unimix; null draws from the prior
  decoupled_rssm: False # the posterior reads the observation alone
  encoder:
    cnn_channels_multiplier: ${algo.cnn_channels_multiplier} # base width for images
    mlp_layers: ${algo.mlp_layers} # blocks for vectors
    dense_units: ${algo.dense_units} # their width
  observation_model:
    cnn_channels_multiplier: ${algo.world_model.encoder.cnn_channels_multiplier} # base width for images
    mlp_layers: ${algo.mlp_layers} # blocks for vectors
    dense_units: ${algo.dense_units} # their width
  recurrent_model:
    recurrent_state_size: ??? # width of h
  transition_model:
    hidden_size: ${algo.dense_units} # width of the prior
  representation_model:
    hidden_size: ${algo.dense_units} # width of the posterior
  reward_model:
    mlp_layers: ${algo.mlp_layers} # blocks
    dense_units: ${algo.dense_units} # their width
    bins: 255 # two-hot bins
  discount_model:
    mlp_layers: ${algo.mlp_layers} # blocks
    dense_units: ${algo.dense_units} # their width

actor:
  mlp_layers: ${algo.mlp_layers} # blocks
  dense_units: ${algo.dense_units} # their width
  ent_coef: 3e-4 # weight of the entropy bonus
  entropy_target: null # a share of a uniform policy's entropy; the bonus grows below it and shrinks above
  entropy_half_life: null # updates in which that target halves; null keeps it
  lr_half_life: null # as the world model's; an optimizer that trains both takes the shorter
  unimix: ${algo.unimix} # share of uniform probability mixed into discrete actions
  squash: False # a continuous action is the tanh of a normal draw, in place of action_clip
  min_std: 0.1 # least spread of continuous actions
  max_std: 1.0 # greatest spread
  init_std: 2.0 # added before the sigmoid that picks a spread between the two
  action_clip: 1.0 # continuous samples are scaled back to this magnitude; 0 leaves them
  moments:
    decay: 0.99 # of the running percentiles of the return
    max: 1.0 # advantages are divided by at least 1 / max
    percentile:
      low: 0.05 # lower end of the return's range
      high: 0.95 # upper end

critic:
  mlp_layers: ${algo.mlp_layers} # blocks
  dense_units: ${algo.dense_units} # their width
  bins: 255 # two-hot bins
  tau: 0.02 # how far the slow critic moves toward the critic
  per_rank_target_network_update_freq: 1 # updates between those moves
