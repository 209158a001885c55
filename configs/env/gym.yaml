defaults:
  - default
  - _self_

id: CartPole-v1 # any registered id, or module:Id-v0 to import the module first
wrapper:
  _target_: sheeprl.envs.suites.gym.make # further keys go to gymnasium.make
  id: ${env.id}
