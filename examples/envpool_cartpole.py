"""EnvPool's CartPole as one vector env. It needs Linux and the `examples` extra. Further overrides go as arguments."""

import sys

import envpool

import sheeprl


def make_pool(num_envs, seed):
    return envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, seed=seed)


# A `seed` among the env's keys is filled in from the run's.
settings = "env.id=EnvPool-CartPole env.vectorized=True env.num_envs=8 env.wrapper.seed=null algo.total_steps=8000"
run = sheeprl.train(["exp=dreamer_v3_small", *settings.split(), *sys.argv[1:]], env=make_pool)
print(f"The run is in {run}")
