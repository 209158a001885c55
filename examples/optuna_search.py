"""Search for a learning rate with Optuna, which ends poor trials early. It needs the `examples` extra.

python examples/optuna_search.py [trials] [policy steps of each]
"""

import sys

import optuna

import sheeprl

TRIALS, STEPS = map(int, sys.argv[1:] or (8, 3000))


def objective(trial):
    def on_log(step, metrics):
        if "Eval/return" in metrics:
            trial.report(metrics["Eval/return"], step)
            if trial.should_prune():
                raise optuna.TrialPruned  # the run is saved before this reaches Optuna

    settings = {
        "exp": "dreamer_v3_small",
        "env.id": "CartPole-v1",
        "algo.world_model.optimizer.lr": trial.suggest_float("lr", 1e-5, 1e-2, log=True),
        "algo.total_steps": STEPS,
        "algo.run_test": False,
        "eval": {"every": STEPS // 3, "episodes": 5},
        "run_name": f"trial_{trial.number}",
        "metric.log_level": 0,
    }
    return sheeprl.evaluate(sheeprl.train(settings, callback=on_log), episodes=5, greedy=True)["mean"]


pruner, sampler = optuna.pruners.MedianPruner(n_startup_trials=1), optuna.samplers.TPESampler(seed=0)
study = optuna.create_study(direction="maximize", pruner=pruner, sampler=sampler)
study.optimize(objective, n_trials=TRIALS)
print(f"The best of {len(study.trials)} trials: {study.best_params}")
