"""Plot what a Pendulum agent's model expects of the next steps, beside what happens.

python examples/predict.py <run folder>
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import sheeprl

SEEN, AHEAD = 5, 10

policy = sheeprl.load(sys.argv[1], greedy=True)
env = policy.make_env()
errors = []
for seed in range(20):
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    policy.reset()
    for _ in range(SEEN):
        observation, *_ = env.step(policy(observation))
    policy(observation)
    actions = [env.action_space.sample() for _ in range(AHEAD)]
    predicted = policy.imagine(actions).observations
    truth = np.array([env.step(action)[0] for action in actions])
    errors.append([np.square(guess - truth[-1]).mean() for guess in (predicted[-1], observation)])

figure = Figure(figsize=(9, 3), layout="constrained")
for index, axes in enumerate(figure.subplots(1, truth.shape[1])):
    axes.plot(range(1, AHEAD + 1), truth[:, index], color="black", label="truth")
    axes.plot(range(1, AHEAD + 1), predicted[:, index], color="tab:red", label="model")
    axes.set(title=f"observation[{index}]", xlabel="steps ahead")
axes.legend()
figure.savefig("prediction.png")
model, repeating = np.sqrt(np.mean(errors, axis=0))
print(f"Wrote prediction.png. RMS error {AHEAD} steps ahead: {model:.3f}, and {repeating:.3f} by repeating the last.")
