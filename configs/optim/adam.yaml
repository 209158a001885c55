_target_: torch.optim.Adam # runs fused
lr: 1e-4 # learning rate
eps: 1e-8 # added to the root of the second moment
betas: [0.9, 0.999] # decay of the first and second moment
weight_decay: 0 # L2 penalty
