"""A MiniGrid task through wrappers. It needs the `examples` extra, and takes further overrides as arguments."""

import sys

import sheeprl

run = sheeprl.train(
    [
        "exp=dreamer_v3_small",
        "env.id=minigrid:MiniGrid-Empty-Random-5x5-v0",
        "env.wrappers=[{_target_:minigrid.wrappers.ViewSizeWrapper,agent_view_size:3},minigrid.wrappers.ImgObsWrapper]",
        "algo.total_steps=6000",
        *sys.argv[1:],
    ]
)
print(f"The run is in {run}")
