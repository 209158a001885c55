"""Make one of the runs under `runs/`, with the Python of a venv that has the original SheepRL, from any other folder.

    PYTHONPATH=<this folder> python -m make_fixture <name> <where to>

It trains through the original's command, and then evaluates through it, while hooks note what its layers get and give.
"""

import copy
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

MODEL = "algo.world_model"
RUN = (
    "exp=dreamer_v3 algo=dreamer_v3_XS env=gym env.id=Scripted env.wrapper._target_=env.Scripted env.num_envs=1 "
    "env.sync_env=True env.capture_video=False env.screen_size=32 fabric.accelerator=cpu algo.total_steps=48 "
    "algo.learning_starts=16 algo.replay_ratio=1 algo.per_rank_batch_size=2 algo.per_rank_sequence_length=4 "
    f"algo.horizon=2 algo.dense_units=6 algo.mlp_layers=2 {MODEL}.encoder.cnn_channels_multiplier=2 "
    f"{MODEL}.reward_model.bins=15 {MODEL}.stochastic_size=3 {MODEL}.discrete_size=4 {MODEL}.optimizer.lr=1e-2 "
    f"{MODEL}.recurrent_model.recurrent_state_size=8 {MODEL}.transition_model.hidden_size=5 algo.run_test=False "
    f"{MODEL}.representation_model.hidden_size=7 algo.actor.optimizer.lr=1e-2 algo.critic.optimizer.lr=3e-3 "
    "algo.mlp_keys.encoder=[leg,arm] algo.mlp_keys.decoder=[arm,leg] algo.critic.bins=15 "
    "buffer.size=48 root_dir=a run_name=b"
)
CONTINUOUS = "+env.wrapper.pixels=False +env.wrapper.continuous=True algo.cnn_keys.encoder=[] algo.cnn_keys.decoder=[]"
CASES = {
    "decoupled": f"{CONTINUOUS} {MODEL}.decoupled_rssm=True buffer.checkpoint=True",
    "images": "+env.wrapper.pixels=True +env.wrapper.continuous=False algo.cnn_keys.encoder=[front,back] "
    "algo.cnn_keys.decoder=[back,front] buffer.checkpoint=False",
    "release_0_5_7": f"{CONTINUOUS} buffer.checkpoint=True",
}


def watch(checkpoint):
    """Each linear layer's inputs and outputs by its saved name, and every module that is made."""
    weights = {f"{net}.{name}": x for net in ("world_model", "actor") for name, x in checkpoint[net].items()}
    seen, modules = defaultdict(list), []

    def note(module, inputs, output):
        for name, weight in weights.items() if isinstance(module, torch.nn.Linear) else []:
            if torch.equal(weight, module.weight):
                seen[name.removesuffix(".weight")].append((inputs[0].flatten(), output.flatten()))

    torch.nn.modules.module.register_module_forward_hook(note)
    torch.nn.modules.module.register_module_module_registration_hook(lambda owner, *_: modules.append(owner))
    return seen, modules


def with_weights(modules, weights):
    shapes = {name: x.shape for name, x in weights.items()}
    module = next(own for own in modules if {name: x.shape for name, x in own.state_dict().items()} == shapes)
    module = copy.deepcopy(module)
    module.load_state_dict(weights)
    return module


def main(name, target):
    from env import STEPS, Scripted

    from sheeprl import cli

    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # for 0.5.7, to read the file that it has just written
    train = [sys.executable, "-c", "from sheeprl.cli import run; run()", *RUN.split(), *CASES[name].split()]
    subprocess.run(train, check=True)
    (file,) = Path("logs").rglob("ckpt_*.ckpt")
    checkpoint = torch.load(file, weights_only=False)
    (seen, modules), sys.argv = watch(checkpoint), ["", f"checkpoint_path={file}", "env.capture_video=False"]
    cli.evaluation()

    def stacked(layer, side):
        return torch.stack([pair[side] for pair in seen[layer][-STEPS:]]).detach()

    state = stacked("actor.model._model.0", 0)
    heads = [stacked(layer, 1) for layer in sorted(seen) if "mlp_heads" in layer]
    expected = {"z": state[:, :12], "h": state[:, 12:], "actor": torch.cat(heads, -1)}
    expected["posterior"] = stacked("world_model.rssm.representation_model._model.3", 1)
    model = next(module for module in modules if hasattr(module, "continue_model"))  # evaluation has loaded it
    with torch.no_grad():
        expected |= {"prior": model.rssm.transition_model(state[:, 12:]), "reward": model.reward_model(state)}
        expected |= {"continues": model.continue_model(state)} | model.observation_model(state)
        expected |= {net: with_weights(modules, checkpoint[net])(state) for net in ("critic", "target_critic")}
    expected = {key: x[..., ::5, ::5] if x.ndim == 4 else x for key, x in expected.items()}
    (target / "checkpoint").mkdir(parents=True)
    shutil.copy(file, target / "checkpoint")
    shutil.copy(file.parents[1] / "config.yaml", target)
    np.savez(target / "expected.npz", sent=Scripted.sent, **{key: x.numpy() for key, x in expected.items()})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
