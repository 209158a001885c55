_target_: torch.optim.SGD # asks the host whether to step, so its update is not replayed as a graph
lr: 1e-4 # learning rate
momentum: 0 # decay of the running sum of gradients
weight_decay: 0 # L2 penalty
