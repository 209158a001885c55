"""`sheeprl -m`: Hydra's sweeper and launchers, with an ordinary run as each job."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode

from sheeprl.config.overrides import TEXT_KEYS, is_group
from sheeprl.config.presets import Presets, hydra_choice, quote
from sheeprl.errors import UserError
from sheeprl.runs.folder import RunFolder
from sheeprl.training.run import train_once

_MOST_REQUEUES = 100


def sweep(arguments: Sequence[str], presets: Presets) -> None:
    config_dirs = [*map(str, presets.folders), *presets.packages]
    sweep_id = secrets.token_hex(4)

    def job(_: object) -> None:
        """A launcher that requeues a job calls this again, and the run then goes on from its checkpoint."""
        hydra = HydraConfig.get()
        note = Path(hydra.runtime.output_dir, f"run_{sweep_id}_{hydra.job.num}.txt")
        arguments = list(hydra.overrides.task)
        if note.exists() and (started := RunFolder(Path(os.fsdecode(note.read_bytes())))).checkpoints():
            arguments.append(f"checkpoint.resume_from={started.path}")
        train_once(arguments, config_dirs, note=note)

    with presets.hydra() as search_path:
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        try:
            overrides = [search_path, *map(_for_hydra, arguments)]
            launcher = hydra.compose_config("config", overrides, RunMode.MULTIRUN).hydra.launcher
            if launcher.get("max_num_timeout") == 0 and not any("max_num_timeout" in text for text in arguments):
                overrides.append(f"hydra.launcher.max_num_timeout={_MOST_REQUEUES}")  # at 0 submitit never requeues
            hydra.multirun("config", job, overrides, with_log_configuration=False)
        except HydraException as error:
            hint = ' Slurm launchers need the slurm extra: pip install ".[slurm]"' * any(
                "submitit" in x for x in arguments
            )
            raise UserError(f"The sweep cannot start: {str(error).splitlines()[0]}{hint}") from error


def _for_hydra(argument: str) -> str:
    """Hydra is told to accept any key, so that each job can refuse an unknown one in our words."""
    key, _, value = argument.lstrip("+").partition("=")
    if argument.startswith("~") or key.startswith(("hydra.", "hydra/")):
        return argument
    if is_group(key):
        return hydra_choice(key, value)
    if key in TEXT_KEYS and not value.startswith(("'", '"')):  # Hydra would refuse or escape special characters
        value = ",".join(text if text == "null" else quote(text) for text in value.split(","))
    return f"++{key}={value}"
