"""Arrays in .npz or HDF5 files: one episode, or flat steps that flags or indices cut into episodes."""

import difflib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sheeprl.config.schema import Reading
from sheeprl.data.episode import BadEpisode, Recorded, unflattened
from sheeprl.data.steps import PIECE, Log, wanted_columns
from sheeprl.envs.rows import Arrays
from sheeprl.errors import did_you_mean, import_extra

SUFFIXES = (".npz", ".h5", ".hdf5")
# The usual names of each key, in any letter case and in the plural too. The first that a file has counts.
_USUAL = {
    "observations": "observation obs state",
    "next_observations": "next_observation next_obs next_state",
    "actions": "action act",
    "rewards": "reward rew",
    "terminations": "termination terminated terminal",
    "truncations": "truncation truncated timeout episode_terminal",
    "starts": "episode_start",
    "episode": "episode_id episode_index",
    "done": "done",
    "indices": "indices",
}


class ArrayFile:
    """A file's arrays by their paths, such as `observations/arm`. Only those that are asked for are read."""

    def __init__(self, place: str, archive: Any, keys: list[str]) -> None:
        self.place, self.archive, self.keys = place, archive, keys
        self.roots = list(dict.fromkeys(key.partition("/")[0] for key in keys))

    def __getitem__(self, key: str) -> Any:
        """An array, or an HDF5 dataset that can be sliced as one."""
        try:
            return self.archive[key]
        except ValueError as error:
            raise BadEpisode(
                f"{key} is not a plain array, and is never unpickled. Save an array of numbers, or for a dict one for "
                f"each entry, as {key}/<entry>."
            ) from error

    def under(self, name: str) -> dict[str, str]:
        """The keys at or below a name, by what follows it in each."""
        for same in (str, str.casefold):
            if found := {key[len(name) :]: key for key in self.keys if same(f"{key}/").startswith(same(f"{name}/"))}:
                return found
        raise BadEpisode(f"it has no key {name}, only {', '.join(self.roots)}.{did_you_mean(name, self.keys)}")

    def chosen(self, wanted: Mapping[str, str | list[str]]) -> dict[str, Any]:
        """The arrays that `wanted` names. Several for one key are joined into a vector."""
        arrays: dict[str, Any] = {}
        for key, names in wanted.items():
            if isinstance(names, str) or len(names) == 1:
                name = names if isinstance(names, str) else names[0]
                arrays |= {key + rest: self[own] for rest, own in self.under(name).items()}
            else:
                parts = [np.atleast_1d(self[own]) for name in names for own in self.under(name).values()]
                if len({len(part) for part in parts}) > 1:
                    raise BadEpisode(f"{', '.join(names)} differ in their rows. Check data.columns.")
                arrays[key] = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
        return arrays


@contextmanager
def open_arrays(file: Path) -> Iterator[list[ArrayFile]]:
    """One for the file, or for each of its demonstrations in robomimic's layout."""
    try:
        if file.suffix.lower() == ".npz":
            with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                yield [ArrayFile(str(file), archive, list(archive))]
            return
        h5py = import_extra("h5py", "hdf5")
        with h5py.File(file, "r", locking=False) as root:
            names = (
                [name for name in root["data"] if name.startswith("demo_")]
                if isinstance(root.get("data"), h5py.Group)
                else []
            )
            groups = {
                f"{file}, {name}": root["data"][name] for name in sorted(names, key=lambda name: (len(name), name))
            }
            yield [ArrayFile(place, group, _datasets(group)) for place, group in (groups or {str(file): root}).items()]
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BadEpisode(f"it cannot be read ({error}). Save it again, or move it away.") from error


def _datasets(group: Any) -> list[str]:
    keys: list[str] = []
    group.visititems(lambda key, item: keys.append(key) if hasattr(item, "dtype") else None)
    return keys


def read_arrays(file: ArrayFile, options: Reading) -> Iterator[Recorded] | None:
    """None for a file that is something else."""
    named = options.columns.model_dump(exclude_none=True)
    usual = _usual_names(file, named)
    if not (usual or _given_names(named) & {*file.roots}):
        return None
    for key in ("observations", "actions", *["rewards"] * (not options.reward), "terminations"):
        spare = [root for root in file.roots if root not in usual.values()]
        near = difflib.get_close_matches(key, spare, 1, 0.8)
        if key not in usual | named and (near or key != "terminations"):
            other = ", or compute it with data.reward" * (key == "rewards")
            raise BadEpisode(
                f"it has no key {key}, only {', '.join(file.roots)}. Name it, as in "
                f"data.columns.{key}={(near or ['<key>'])[0]}{other}."
            )
    arrays = file.chosen(usual | wanted_columns(named))
    steps, observed = (_rows(arrays, key) for key in ("actions", "observations"))
    if "done" in arrays:
        has_next = observed != steps or any(key.startswith("next_") for key in arrays)
        _settle_done(arrays, usual["done"], has_next or options.action_leads_to_row)
    if usual.get("truncations", "").lower().startswith("timeout") and _lines_up(arrays, "terminations", "truncations"):
        arrays["terminations"] = np.where(np.ravel(arrays["truncations"]) == 1, 0, np.ravel(arrays["terminations"]))
    if "indices" in arrays and observed == steps + len(arrays["indices"]) + 1:
        return _by_indices(file.place, arrays, is_vague="terminations" in usual)
    arrays.pop("indices", None)
    if observed == steps + 1:
        ends = {key: np.zeros(steps, bool) for key in ("terminations", "truncations")}
        own = {
            key: np.asarray(x)
            for key, x in arrays.items()
            if key.startswith(("observations", "actions", "rewards", *ends))
        }
        return iter([Recorded(file.place, ends | unflattened(own), "a file for each episode")])
    for key, array in arrays.items():
        if array.shape[:1] != (steps,) or (key in _USUAL and key not in list(_USUAL)[:3] and array.size != steps):
            raise BadEpisode(f"{key} has shape {array.shape} for {steps} actions. Save one row for each step().")
    if (nexts := {key[5:] for key in arrays if key.startswith("next_")}) and nexts != {
        key for key in arrays if key.startswith("observations")
    }:
        raise BadEpisode("its next observations have other parts than its observations. Check data.columns.")
    return iter(Log(file.place, "flat arrays", _pieces(arrays, steps), options.action_leads_to_row))


def _given_names(named: Mapping[str, Any]) -> set[str]:
    return {name for own in wanted_columns(named).values() for name in ([own] if isinstance(own, str) else own)}


def _usual_names(file: ArrayFile, named: Mapping[str, Any]) -> dict[str, str]:
    """The file's own name for each key that `data.columns` leaves open."""
    taken = set(map(str.casefold, _given_names(named)))
    roots = {root.casefold(): root for root in file.roots if root.casefold() not in taken}
    found = {
        key: next((roots[x] for name in names.split() for x in (f"{name}s", name) if x in roots), "")
        for key, names in _USUAL.items()
        if key not in named
        and not (key == "next_observations" and "observations" in named and not taken & {"observations", "obs"})
    }
    return {key: name for key, name in found.items() if name}


def _rows(arrays: Mapping[str, Any], root: str) -> int:
    return next(x.shape[0] if x.shape else 0 for key, x in arrays.items() if key.startswith(root))


def _lines_up(arrays: Mapping[str, Any], a: str, b: str) -> bool:
    return a in arrays and b in arrays and arrays[a].size == arrays[b].size


def _settle_done(arrays: dict[str, Any], name: str, last_step_is_kept: bool) -> None:
    """Gym's old flag is set at terminal states and at time limits alike. Another flag may tell which."""
    done = np.ravel(arrays.pop("done"))
    told = [key for key in ("terminations", "truncations") if key in arrays and arrays[key].size == done.size]
    if not told and last_step_is_kept and done.any():
        raise BadEpisode(
            f"{name} may mark terminal states or time limits. Say which, with data.columns.terminations={name} or "
            f"data.columns.truncations={name}."
        )
    rest = np.where(np.ravel(arrays[told[0]]) == 1, 0, done) if told else done
    arrays.setdefault("terminations" if told == ["truncations"] else "truncations", rest)


def _pieces(arrays: Mapping[str, Any], steps: int) -> Iterator[Arrays]:
    size = max(1, min(PIECE, 256 * PIECE * steps // max(1, sum(x.size for x in arrays.values()))))  # fewer of images
    for start in range(0, steps, size):
        piece = {key: x[start : start + size] for key, x in arrays.items()}
        piece |= {"episode": piece["episode"].ravel()} if "episode" in piece else {}
        yield piece | {"row": np.arange(start, min(start + size, steps))}


def _by_indices(place: str, arrays: dict[str, Any], is_vague: bool) -> Iterator[Recorded]:
    """imitation's layout. Its one flag for each episode is set at time limits too, which the longest episodes reach."""
    bounds = [0, *np.ravel(arrays.pop("indices")).tolist(), _rows(arrays, "actions")]
    lengths = np.diff(bounds)
    terminal = np.ravel(arrays.get("terminations", np.zeros(len(lengths)))) == 1
    if len(terminal) != len(lengths) or lengths.min() < 0:
        raise BadEpisode("its indices do not fit its other arrays. Save it again.")
    terminal &= (lengths < lengths.max()) | (not is_vague)
    layout = "imitation's arrays" + ", whose longest episodes are taken to end by a time limit" * is_vague
    for number, (start, steps) in enumerate(zip(bounds, lengths, strict=False)):
        own = {key: x[start : start + steps] for key, x in arrays.items() if key.startswith(("actions", "rewards"))}
        own |= {key: x[start + number :][: steps + 1] for key, x in arrays.items() if key.startswith("observations")}
        last = np.arange(steps) == steps - 1
        ends = {"terminations": last & terminal[number], "truncations": last & ~terminal[number]}
        yield Recorded(f"{place}, episode {number}", unflattened(own) | ends, layout)
