"""The 2025 recipe's 1M model on Pendulum, with a learning rate and batches that suit a CPU.

python -m benchmarks.pendulum_2025 --seeds 0
"""

from benchmarks import solve

PRESET = (
    "exp=dreamer_v3_5 algo=dreamer_v3_5_1M env=gym env.id=Pendulum-v1 env.num_envs=4 env.sync_env=True "
    "algo.optimizer.lr=1e-3 algo.optimizer.warmup=100 algo.loss_scales.observation=10 algo.actor.ent_coef=3e-3 "
    "algo.per_rank_sequence_length=16 algo.gamma=0.97 algo.horizon=10 algo.replay_ratio=0.25 "
    "algo.learning_starts=512 algo.total_steps=8000 algo.run_test=False"
)

if __name__ == "__main__":
    solve.main(PRESET.split())
