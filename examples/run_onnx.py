"""Play CartPole with an exported policy. It needs only onnxruntime, NumPy and Gymnasium.

python examples/run_onnx.py policy.onnx
"""

import sys

import gymnasium as gym
import numpy as np
import onnxruntime

session, env = onnxruntime.InferenceSession(sys.argv[1]), gym.make("CartPole-v1")
state, returns = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32), []
for seed in range(10):
    (observation, _), total, first, done = env.reset(seed=seed), 0.0, True, False
    while not done:
        action, state = session.run(
            None, {"observation": observation[None], "state": state, "reset": np.array([first])}
        )
        observation, reward, terminated, truncated, _ = env.step(action[0])
        total, first, done = total + reward, False, terminated or truncated
    returns.append(total)
print(f"Returns: {', '.join(f'{value:g}' for value in returns)}")
