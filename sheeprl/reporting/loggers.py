"""Lightning's loggers, opened so that a resumed run continues its curves."""

import io
import logging
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal

from lightning.fabric import Fabric
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from sheeprl.config.targets import instantiate, locate
from sheeprl.config.tree import Tree, flatten
from sheeprl.errors import UserError, import_extra
from sheeprl.reporting.history import read_csv

log = logging.getLogger(__name__)

_CSV_BACKUP = "metrics.csv.old"
_EXTRAS = {"WandbLogger": "wandb", "MLFlowLogger": "mlflow"}
_WANDB_EXIT_CODES = {"success": 0, "failed": 1, "stopped": 255}  # W&B shows the last as killed


def check_logger(tree: Tree) -> None:
    """Fail before a run has a folder."""
    if extra := _EXTRAS.get(locate(tree["_target_"], "metric.logger._target_").__name__):
        import_extra(extra, extra)


class CurveLog:
    """The logger of `metric.logger`, which Fabric writes to. A failure of it never ends a run."""

    def __init__(self, tree: Tree, fabric: Fabric, folder: Path, config: Tree, saved: dict[str, Any] | None) -> None:
        """`saved` is an earlier `state_dict`. What was logged after it is dropped, where the logger allows that."""
        self.kind = tree["_target_"].rpartition(".")[2]
        self.last_step: int = saved["last_step"] if saved else -1
        self.remote_id: str | None = saved["remote_id"] if saved and saved["kind"] == self.kind else None
        earlier = _take_csv_rows(folder, self.last_step) if self.kind == "CSVLogger" else []
        self.undo, self.failures = ExitStack(), set[type]()
        self.undo.enter_context(_wandb_settings_kept() if self.kind == "WandbLogger" else nullcontext())
        self.experiment: Any = None
        try:
            self.logger: Any = self._open(tree, folder)
            with self._surviving(unless=TypeError), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Experiment logs directory .* exists")  # it is the run's own
                self.experiment = getattr(self.logger, "experiment", None)  # opens the files, or connects
        except TypeError as error:
            self.undo.close()
            raise UserError(f"metric.logger does not fit {self.kind}: {error}.") from error
        self.fabric = fabric
        fabric.loggers.append(self.logger)  # only now, as it writes into the run's folder
        with self._surviving():
            for step, values in earlier:
                fabric.log_dict(values, step)
            if self.kind in _EXTRAS and self.remote_id is None:
                self.logger.log_hyperparams(flatten(config))
                self.remote_id = str(self.logger.version)
            self.logger.save()
            (folder / _CSV_BACKUP).unlink(missing_ok=True)

    def log(self, values: dict[str, float], step: int) -> None:
        self.last_step = step
        with self._surviving():
            self.fabric.log_dict(values, step)
            self.logger.save()

    def log_picture(self, tag: str, file: Path, step: int) -> None:
        """TensorBoard plays a GIF that is passed as an image. Other loggers leave it at the file."""
        if isinstance(self.experiment, SummaryWriter):
            self.last_step = step
            data = file.read_bytes()
            width, height = Image.open(io.BytesIO(data)).size
            image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=data)
            with self._surviving():
                summary = Summary(value=[Summary.Value(tag=tag, image=image)])
                self.experiment._get_file_writer().add_summary(summary, step)

    def state_dict(self) -> dict[str, Any]:
        with self._surviving():
            self.logger.save()
        return {"kind": self.kind, "last_step": self.last_step, "remote_id": self.remote_id}

    def close(self, ending: Literal["success", "stopped", "failed"]) -> None:
        stopped = "KILLED" if self.kind == "MLFlowLogger" else "aborted"
        with self.undo, self._surviving():
            self.logger.finalize(stopped if ending == "stopped" else ending)
            if self.kind == "WandbLogger" and self.experiment:
                self.experiment.finish(exit_code=_WANDB_EXIT_CODES[ending])

    @contextmanager
    def _surviving(self, unless: Any = ()) -> Iterator[None]:
        """A logger's server may be down for a while. Each kind of failure is told once, and each log tries again."""
        try:
            yield
        except unless:
            raise
        except (Exception, SystemExit) as error:
            if type(error) not in self.failures:
                log.warning("The %s failed (%r). The run goes on, and its curves may have a gap.", self.kind, error)
            self.failures.add(type(error))

    def _open(self, tree: Tree, folder: Path) -> Any:
        here = {"root_dir": folder.absolute(), "name": "", "version": ""}
        by_kind: dict[str, dict[str, Any]] = {
            "TensorBoardLogger": here | {"default_hp_metric": False, "purge_step": self.last_step + 1},
            "CSVLogger": here,
            "WandbLogger": {"save_dir": folder, "id": self.remote_id or secrets.token_hex(4), "resume": "allow"},
            "MLFlowLogger": {"run_id": self.remote_id},
        }
        return instantiate(tree, "metric.logger", **by_kind.get(self.kind, {}))


@contextmanager
def _wandb_settings_kept() -> Iterator[None]:
    """Lightning goes offline by setting WANDB_MODE, which W&B then keeps for every later run of the process."""
    wandb, before = import_extra("wandb", "wandb"), {k: v for k, v in os.environ.items() if k.startswith("WANDB_")}
    callers_run = wandb.run
    try:
        yield
    finally:
        if callers_run is None:
            wandb.teardown()
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            del os.environ[name]
        os.environ.update(before)


def _take_csv_rows(folder: Path, last_step: int) -> list[tuple[int, dict[str, float]]]:
    """CSVLogger deletes the file that it finds, so that is set aside until its rows are logged again."""
    path, backup = folder / "metrics.csv", folder / _CSV_BACKUP
    if path.exists() and not backup.exists():
        path.replace(backup)
    return (
        [(int(row.pop("step")), row) for row in read_csv(backup) if row["step"] <= last_step] if backup.exists() else []
    )
