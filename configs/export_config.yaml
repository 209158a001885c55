# The options of sheeprl-export.
checkpoint_path: null # a .ckpt file, or a run folder for its newest checkpoint
out: null # an .onnx file, which needs the onnx extra, a .pt2 file of torch.export, or a .ckpt file of the weights alone; null is a new policy.onnx, unless minari is set
opset: null # of an .onnx file; null is torch's default
minari: null # an id such as me/pendulum-v0, under which to write the replay as a Minari dataset
trust: null # run code that the checkpoint's config names: null if you have trained with it, True always, False never
