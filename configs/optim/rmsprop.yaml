_target_: torch.optim.RMSprop # asks the host whether to step, so its update is not replayed as a graph
lr: 1e-4 # learning rate
eps: 1e-8 # added to the root of the second moment
weight_decay: 0 # L2 penalty
