"""The recorded data of `benchmarks.learning`, made by small scripted rules, and plain cloning of it.

python -m benchmarks.recorded CartPole_offline 10 out.json
"""

import json
import sys
import time
from pathlib import Path
from statistics import fmean

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import sheeprl
from benchmarks.tasks import EPISODES, FRESH_SEED, TASKS


def at_random(observation, env, rng):
    return env.action_space.sample()


def under_the_pole(observation, env, rng):
    """It ignores the cart, and half of its actions are random."""
    return env.action_space.sample() if rng.random() < 0.5 else int(observation[2] + 0.3 * observation[3] > 0)


def with_the_motion(observation, env, rng):
    return 2 if observation[1] >= 0 else 0


RULES = {"Pendulum-v1": at_random, "CartPole-v1": under_the_pole, "MountainCar-v0": with_the_motion}


def play(env, rule, seed, most_steps=np.inf):
    env.action_space.seed(seed)
    rng, observations, steps = np.random.default_rng(seed), [env.reset(seed=seed)[0]], []
    while len(steps) < most_steps and not (steps and any(steps[-1][2:])):
        action = rule(observations[-1], env, rng)
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        steps.append((action, reward, terminated, truncated))
    columns = zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
    return {"observations": observations, **dict(columns)}


def record(id, rule, folder, seed, steps=np.inf, episodes=10**6):
    """Each seed has data of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    env = gym.make(id)
    for number in range(episodes):
        episode = play(env, rule, (seed + 1) * 10**6 + number, steps)
        np.savez(folder / f"episode_{number}.npz", **episode)
        if not (steps := steps - len(episode["rewards"])):
            break
    return folder


def data_of(task, seed, runs):
    id = task.env.removeprefix("env.id=")
    return record(id, RULES[id], runs / "data" / f"{task.name}_{seed}", seed, **dict([task.data]))


def cloned(env, episodes):
    """An MLP on standardised observations, after 5,000 steps of Adam on the cross entropy or the squared error."""
    x = torch.tensor(np.concatenate([episode["observations"][:-1] for episode in episodes]))
    actions = torch.tensor(np.concatenate([episode["actions"] for episode in episodes]))
    discrete, mean, std = isinstance(env.action_space, gym.spaces.Discrete), x.mean(0), x.std(0)
    outputs = env.action_space.n if discrete else env.action_space.shape[0]
    net = nn.Sequential(nn.Linear(len(mean), 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, outputs))
    optimizer, error = torch.optim.Adam(net.parameters()), nn.CrossEntropyLoss() if discrete else nn.MSELoss()
    for batch in torch.randint(len(x), (5000, 192)):
        optimizer.zero_grad()
        error(net((x[batch] - mean) / std), actions[batch]).backward()
        optimizer.step()

    def rule(observation, env, rng):
        output = net((torch.tensor(observation) - mean) / std).detach().numpy()
        return output.argmax() if discrete else output

    return rule


def main(name, seed, out):
    torch.set_num_threads(1)
    torch.manual_seed(int(seed))
    task = next(task for task in TASKS if task.name == name)
    episodes = list(sheeprl.episodes(data_of(task, int(seed), Path(out).parent)))
    env, started = gym.make(task.env.removeprefix("env.id=")), time.process_time()
    rule = cloned(env, episodes)
    seconds = time.process_time() - started
    greedy = fmean(sum(play(env, rule, FRESH_SEED + number)["rewards"]) for number in range(EPISODES))
    own = fmean(episode["rewards"].sum() for episode in episodes)
    Path(out).write_text(json.dumps({"curve": [[task.steps, seconds, greedy]], "greedy": greedy, "data": own}))


if __name__ == "__main__":
    main(*sys.argv[1:])
