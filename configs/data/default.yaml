source: null # episodes to learn from: a table, an .npz or HDF5 file, a folder of those, a Minari dataset, a run, or a list of those
share: 0.25 # of each batch's windows, beside those from the agent's own play
offline: False # learn from the data alone; a step is then an update, and the env serves only to evaluate
accept_changes: False # for this one resume, go on although the data has changed
columns: # a table's columns, or the keys of a file of arrays where they are not the usual ones; each a name or a list
  observations: null # or lists by name, for a Dict space
  next_observations: null # without them, each episode's last step is dropped
  actions: null # or lists by name, for a Dict space
  rewards: null # or give data.reward
  episode: null # a label that the rows of an episode share
  terminations: null # 1 where the step ended in a terminal state
  truncations: null # 1 where the episode was cut off, as by a time limit
reward: null # the import path of a function (observation, action, next_observation) -> reward
action_leads_to_row: False # a row has the action and the reward that led to its observation, not those that followed it
decimal: null # point or comma, for a table whose numbers leave that in doubt
