defaults:
  - default
  - _self_

id: Walker2d-v5 # any of Gymnasium's MuJoCo ids
wrapper:
  _target_: sheeprl.envs.suites.mujoco.make # further keys go to gymnasium.make
  id: ${env.id}
