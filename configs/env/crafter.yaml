defaults:
  - default
  - _self_

id: crafter_reward # or crafter_nonreward
wrapper:
  _target_: sheeprl.envs.suites.crafter.Crafter
  id: ${env.id}
  screen_size: ${env.screen_size}
