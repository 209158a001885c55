"""Telling what a name in `data.source` stands for."""

from collections.abc import Iterator
from pathlib import Path

from sheeprl.data import minari_datasets, npz
from sheeprl.data.episode import BadEpisode, Episode, Source, checked
from sheeprl.errors import UserError

_KINDS = "Give a folder of .npz files, a Minari dataset's id or folder, or a run's folder."


def open_source(name: str | Path) -> Source:
    path = Path(name).expanduser()
    if not path.exists() and minari_datasets.ID.fullmatch(str(name)):
        if not (path := minari_datasets.folder_of(str(name))).exists():
            raise UserError(
                f"There is no Minari dataset {name} in {path.parent}. Fetch it with: minari download {name}"
            )
    elif not path.exists():
        raise UserError(f"{name} does not exist. {_KINDS}")
    if folder := minari_datasets.data_folder(path):
        return minari_datasets.MinariEpisodes(str(name), folder)
    if path.suffix == ".ckpt" or any(
        next(path.glob(f"{up}*.ckpt"), None) for up in ("", "checkpoint/", "version_*/*/")
    ):
        from sheeprl.data.run_replay import RunReplay  # reading a checkpoint takes torch

        return RunReplay(path)
    if npz.files_in(path) if path.is_dir() else path.suffix.lower() == ".npz":
        return npz.NpzFiles(path)
    inner = next(path.glob("*/*.npz"), None)
    raise UserError(
        f"{name} holds no episodes. {_KINDS}" + f" There are some in {inner and inner.parent}." * bool(inner)
    )


def episodes_of(source: Source) -> Iterator[tuple[str, Episode]]:
    """Those whose rows line up. One that has no step is left out."""
    for place, episode in source:
        try:
            episode = checked(episode)
        except BadEpisode as problem:
            raise UserError(f"{place}: {problem}") from problem
        if len(episode["rewards"]):
            yield place, episode
