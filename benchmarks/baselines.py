"""Stable-Baselines3 at its defaults on one task, scored as ours is.

python -m benchmarks.baselines PPO CartPole 0 out.json
"""

import json
import sys
import time
from pathlib import Path
from statistics import fmean

import gymnasium as gym
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.tasks import EPISODES, EPISODES_ON_THE_WAY, EVALUATIONS, FRESH_SEED, TASKS, episodes_of
from sheeprl.config.presets import Presets
from sheeprl.envs.build import build_env
from sheeprl.training.setup.prepare import prepare

LONGER = {"PPO": 10, "SAC": 1}  # PPO's steps are cheap, so it may go on toward the target for this many times ours


def mean_return(model, env, seeds, greedy=True):
    returns = []
    for seed in seeds:
        (observation, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            action = model.predict(observation, deterministic=greedy)[0]
            observation, reward, terminated, truncated, _ = env.step(action if action.ndim else action.item())
            total, done = total + float(reward), terminated or truncated
        returns.append(total)
    return fmean(returns)


class Scoring(BaseCallback):
    def __init__(self, task, env):
        super().__init__()
        self.task, self.env, self.result = task, env, {"curve": []}
        self.seconds, self.resumed = 0.0, time.process_time()

    def _on_step(self):
        task, step, curve = self.task, self.num_timesteps, self.result["curve"]
        if step % (task.steps // EVALUATIONS if step <= task.steps else task.steps // 2):
            return True
        self.seconds += time.process_time() - self.resumed
        curve.append((step, self.seconds, mean_return(self.model, self.env, range(step, step + EPISODES_ON_THE_WAY))))
        if step == task.steps:
            self.result["greedy"] = mean_return(self.model, self.env, range(FRESH_SEED, FRESH_SEED + EPISODES))
        self.resumed = time.process_time()
        return step < task.steps or max(score for *_, score in curve) / task.reward_scale < task.target


def on_pixels(task, config, seed, seconds):
    """PPO's CNN on the last four grey frames, as is usual, for this much CPU time. Orchard needs its colour."""

    def make():
        env = gym.wrappers.ResizeObservation(build_env(config, may_render=False), (64, 64))
        if task.name == "Orchard":
            return env
        return gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(env), 4)

    model, started = stable_baselines3.PPO("CnnPolicy", make(), seed=seed, device="cpu"), time.process_time()
    curve = []
    while time.process_time() - started < seconds:
        model.learn(model.n_steps, reset_num_timesteps=not curve)
        returns = [episode["r"] for episode in model.ep_info_buffer][-10:]
        curve += [(model.num_timesteps, time.process_time() - started, fmean(returns))] if returns else []
    seeds = range(FRESH_SEED, FRESH_SEED + episodes_of(task))
    return {"curve": curve, "greedy": mean_return(model, make(), seeds, greedy=False)}


def main(algorithm, name, seed, out, seconds=None):
    torch.set_num_threads(1)
    task = next(task for task in TASKS if task.name == name)
    config = prepare(task.arguments, Presets()).config
    if task.is_game:
        return Path(out).write_text(json.dumps(on_pixels(task, config, int(seed), float(seconds))))

    def make():
        env = build_env(config, may_render=False)
        return gym.wrappers.FlattenObservation(env) if isinstance(env.observation_space, gym.spaces.Dict) else env

    scoring, env = Scoring(task, make()), make()
    if algorithm == "SAC" and not isinstance(env.action_space, gym.spaces.Box):
        return Path(out).write_text("null")
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=int(seed), device="cpu")
    model.learn(LONGER[algorithm] * task.steps, scoring)
    return Path(out).write_text(json.dumps(scoring.result))


if __name__ == "__main__":
    main(*sys.argv[1:])
