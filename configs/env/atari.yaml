defaults:
  - default
  - _self_

id: PongNoFrameskip-v4 # or ALE/Pong-v5, which has sticky actions
action_repeat: 4
wrapper:
  _target_: sheeprl.envs.suites.atari.make # further keys go to gymnasium.make
  id: ${env.id}
  frame_skip: ${env.action_repeat}
  screen_size: ${env.screen_size}
  noop_max: 30 # an episode starts with up to this many no-ops
  terminal_on_life_loss: False # end a training episode at the first lost life; evaluations play whole games
