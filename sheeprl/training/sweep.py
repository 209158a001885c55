"""`sheeprl -m`: Hydra's sweeper and launchers, with an ordinary run as each job."""

from collections.abc import Sequence

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException

from sheeprl.config.overrides import TEXT_KEYS, is_group
from sheeprl.config.presets import Presets, hydra_choice, quote
from sheeprl.errors import UserError
from sheeprl.training.run import train_once


def sweep(arguments: Sequence[str], presets: Presets) -> None:
    config_dirs = [*map(str, presets.folders), *presets.packages]

    def job(_: object) -> None:
        train_once(list(HydraConfig.get().overrides.task), config_dirs)

    with presets.hydra() as search_path:
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        try:
            hydra.multirun("config", job, [search_path, *map(_for_hydra, arguments)], with_log_configuration=False)
        except HydraException as error:
            hint = ' Slurm launchers need the slurm extra: pip install ".[slurm]"' * ("submitit" in str(error))
            raise UserError(
                f"The sweep cannot start: {' '.join(str(error).split('Config search path')[0].split())}{hint}"
            ) from error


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
