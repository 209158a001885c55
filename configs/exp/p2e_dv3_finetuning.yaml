# @package _global_
# Learns the task from what p2e_dv3_exploration has found
defaults:
  - dreamer_v3
  - _self_

root_dir: p2e_dv3_finetuning/${file_name:${env.id}}
exp_name: p2e_dv3_finetuning_${env.id}
algo:
  total_steps: 1000000
  learning_starts: 16384
  player:
    actor_type: exploration
checkpoint:
  exploration_ckpt_path: "" # to be given
