accelerator: auto # auto (CUDA if present, else CPU), cpu, or gpu = cuda
devices: 1 # ranks on each machine: a number, a list of GPU indices, or auto for every GPU
num_nodes: 1 # machines
strategy: auto # auto, or ddp to form a process group even for one rank
precision: 32-true # 32-true, bf16-mixed, 16-mixed, or auto (bf16-mixed on a GPU, else 32-true)
callbacks: [] # objects with any of on_train_start, on_log, on_evaluation, on_checkpoint and on_train_end
