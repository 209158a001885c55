defaults:
  - default
  - _self_

id: Airstriker-Genesis-v0 # a game whose ROM stable-retro has
action_repeat: 4
wrapper:
  _target_: sheeprl.envs.suites.retro.make # further keys, such as state, go to stable_retro.make
  id: ${env.id}
