"""Datasets of Minari, by the Farama Foundation."""

import json
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from gymnasium import Space, spaces

from sheeprl import scoped
from sheeprl.data.episode import KEYS, SETTINGS, Recorded, Source, Spaces
from sheeprl.errors import UserError, import_extra

ID = re.compile(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v[0-9]+")
_ROOT = "MINARI_DATASETS_PATH"  # Minari can write only under an absolute one
EPISODES_PER_OPENING = 100  # HDF5 keeps what it has read about each episode until the file is closed


def folder_of(id: str) -> Path:
    """Minari's own function for this makes the folder, and needs the extra."""
    return Path(os.environ.get(_ROOT, "~/.minari/datasets")).expanduser().absolute() / id


def data_folder(path: Path) -> Path | None:
    """Of a dataset's folder, or of the `data` folder within it."""
    folders = (folder for folder in (path / "data", path) if (folder / "metadata.json").is_file())
    return next((f for f in folders if (f / "main_data.hdf5").exists() or (f / "0").is_dir()), None)


def _minari() -> Any:
    import_extra("h5py", "minari")
    return import_extra("minari", "minari")


class MinariEpisodes(Source):
    def __init__(self, name: str, folder: Path) -> None:
        self.name, minari = name, _minari()
        try:
            if not json.loads((folder / "metadata.json").read_bytes()).keys() >= {"observation_space", "action_space"}:
                raise ValueError(  # Minari would build the env that the file names, which can be any code
                    "its metadata.json has no spaces. If you trust the dataset, load it with Minari and save it again."
                )
            self.dataset = minari.MinariDataset(folder)
        except (ValueError, LookupError, ImportError, AssertionError) as error:
            raise UserError(f"Minari cannot open {folder}: {error}") from error
        self.settings = {key: x for key, x in self.dataset.storage.metadata.items() if key in SETTINGS}
        self.spaces = Spaces(
            *(_renamed(s, _plain) for s in (self.dataset.observation_space, self.dataset.action_space))
        )

    def __iter__(self) -> Iterator[Recorded]:
        parts = np.array_split(self.dataset.episode_indices, 1 + len(self.dataset) // EPISODES_PER_OPENING)
        try:
            for episode in chain.from_iterable(map(self.dataset.iterate_episodes, parts)):
                own = {key: _renamed(getattr(episode, key), _plain) for key in KEYS}
                yield Recorded(f"{self.name}, episode {episode.id}", own, "a Minari dataset")
        except (OSError, KeyError) as error:
            raise UserError(f"{self.name} is damaged ({error}). Copy or download it again.") from error


def write(id: str, source: Source, description: str) -> Any:
    """Images stay lossless. A dataset that is not finished is removed."""
    if not ID.fullmatch(id):
        raise UserError(f"minari={id} is not a dataset's id. Give one such as me/pendulum-v0.")
    if (folder := folder_of(id)).exists():
        raise UserError(f"The Minari dataset {id} exists, in {folder}. Raise the version at the end of its id.")
    minari, buffer = _minari(), import_extra("minari.data_collector", "minari").EpisodeBuffer
    assert source.spaces is not None
    observations, actions = (_renamed(space, _storable) for space in source.spaces)
    buffers = (buffer(**_renamed(_without_holes(e, len(e["rewards"]) + 1), _storable)) for _, e, *_ in source)
    try:
        with warnings.catch_warnings(), scoped.environment({_ROOT: str(folder_of(""))}):
            warnings.filterwarnings("ignore", ".* is (set to )?None")  # an author, a link to the code, and the like
            dataset = minari.create_dataset_from_buffers(
                id,
                buffers,
                observation_space=observations,
                action_space=actions,
                description=description,
                jpeg_encoding=False,
            )
        dataset.storage.update_metadata(dict(source.settings))
        return dataset
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _without_holes(value: Any, rows: int) -> Any:
    """A position of a Tuple that the agent did not read holds zeros."""
    if isinstance(value, dict):
        return {key: _without_holes(part, rows) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(_without_holes(part, rows) for part in value)
    return np.zeros(rows, np.int64) if value is None else value


def _renamed(value: Any, rename: Any) -> Any:
    """A space or a value, with each key of a dict in it renamed."""
    if isinstance(value, dict | spaces.Dict):
        parts = [(rename(key), _renamed(part, rename)) for key, part in value.items()]
        return spaces.Dict(parts) if isinstance(value, Space) else dict(parts)
    if isinstance(value, tuple | spaces.Tuple):
        return (spaces.Tuple if isinstance(value, Space) else tuple)(_renamed(part, rename) for part in value)
    return value


def _storable(key: str) -> str:
    """HDF5 takes a key for a path."""
    return {"": "%", ".": "%2E"}.get(key) or key.replace("%", "%25").replace("/", "%2F")


def _plain(key: str) -> str:
    return "" if key == "%" else unquote(key)
