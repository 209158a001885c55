_target_: sheeprl.nn.laprop.LaProp # the optimizer of the 2025 recipe
lr: 4e-5 # learning rate
eps: 1e-20 # added to the gradient's running RMS
betas: [0.9, 0.999] # decay of the momentum and of the squared gradient
agc: 0.3 # clip each tensor's gradient to this fraction of the tensor's norm
warmup: 1000 # updates over which the learning rate rises from zero
