"""Play one episode with a trained agent, and save each frame: python examples/play.py <run folder> [frames folder]"""

import sys
from pathlib import Path

from PIL import Image

import sheeprl

policy = sheeprl.load(sys.argv[1], greedy=True)
frames = Path(sys.argv[2] if len(sys.argv) > 2 else "frames")
frames.mkdir(parents=True, exist_ok=True)

with policy.make_env() as env:
    observation, _ = env.reset(seed=0)
    policy.reset()
    total, steps, done = 0.0, 0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        Image.fromarray(env.render()).save(frames / f"{steps:05d}.png")
        total, steps, done = total + reward, steps + 1, terminated or truncated
print(f"Return {total:g} in {steps} steps. The frames are in {frames}")
