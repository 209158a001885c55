defaults:
  - default
  - _self_

id: walker_walk # <domain>_<task>
action_repeat: 2
wrapper:
  _target_: sheeprl.envs.suites.dmc.make
  domain_name: ${dmc_domain:${env.id}} # with task_name, another way to name the task
  task_name: ${dmc_task:${env.id}} # the task within the domain
  from_pixels: True # offer the key rgb; it is rendered only if the agent reads it
  from_vectors: ${env.simulator_state} # offer the key state
  camera_id: null # null is camera 0, or 2 for the quadruped
  screen_size: ${env.screen_size}
