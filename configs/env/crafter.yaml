defaults:
  - default
  - _self_

id: crafter_reward # or crafter_nonreward
info_keys:
  - achievements/collect_coal
  - achievements/collect_diamond
  - achievements/collect_drink
  - achievements/collect_iron
  - achievements/collect_sapling
  - achievements/collect_stone
  - achievements/collect_wood
  - achievements/defeat_skeleton
  - achievements/defeat_zombie
  - achievements/eat_cow
  - achievements/eat_plant
  - achievements/make_iron_pickaxe
  - achievements/make_iron_sword
  - achievements/make_stone_pickaxe
  - achievements/make_stone_sword
  - achievements/make_wood_pickaxe
  - achievements/make_wood_sword
  - achievements/place_furnace
  - achievements/place_plant
  - achievements/place_stone
  - achievements/place_table
  - achievements/wake_up
wrapper:
  _target_: sheeprl.envs.suites.crafter.Crafter
  id: ${env.id}
  screen_size: ${env.screen_size}
