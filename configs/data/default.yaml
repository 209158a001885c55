source: null # episodes to learn from: a folder of .npz files, a Minari dataset, a run, or a list of those
share: 0.25 # of each batch's windows, beside those from the agent's own play
offline: False # learn from the data alone; a step is then an update, and the env serves only to evaluate
accept_changes: False # for this one resume, go on although the data has changed
