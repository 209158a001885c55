"""The replay of other Dreamers. Both layouts have a row for each observation, and continuous actions in [-1, 1].

DreamerV2, dreamerv3-torch   a file for each episode; a row has the action and the reward that led to it
the official DreamerV3       chunks of one env's stream; a row has the reward that led to it, and the action taken at it
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sheeprl.config.schema import Reading
from sheeprl.data.arrays import ArrayFile, open_arrays
from sheeprl.data.episode import BadEpisode, Recorded
from sheeprl.data.steps import Log, wanted_columns
from sheeprl.envs.rows import Arrays

_CHUNK = re.compile(r"[^-]+-(?P<id>\w+)-(?P<successor>\w+)-(?P<length>[0-9]+)")
_NOT_OBSERVED = re.compile(
    r"action|reward|discount|is_\w+|logprob|stepid|id|reset|consec|physics|log[_/].*|(dyn|enc|dec)/.*"
)


def is_chunk(file: ArrayFile) -> bool:
    named_so = _CHUNK.fullmatch(Path(file.place).stem) and "id" in file.keys
    return {"action", "reward", "is_first"} <= {*file.keys} and bool("stepid" in file.keys or named_so)


def is_episode(file: ArrayFile, options: Reading) -> bool:
    telling = {"discount", "is_first"} & {*file.keys}
    return {"action", "reward"} <= {*file.keys} and bool(telling) and not options.columns.actions


def read_episode(file: ArrayFile, options: Reading) -> Iterator[Recorded]:
    rows = _rows(file, options)
    if rows["actions"][:1].any() and not options.action_leads_to_row:
        raise BadEpisode(
            "it has a Dreamer's keys, but its first action is no row of zeros. If each row has the action that led to "
            "it, set data.action_leads_to_row=True. If the action and the reward follow the row's observation, name "
            "the keys in data.columns, with data.columns.actions=action."
        )
    return map(_in_our_terms, Log(file.place, "episodes of DreamerV2 or dreamerv3-torch", [rows], leads=True))


def chains(chunks: Sequence[Path]) -> Iterator[list[Path]]:
    """Each env's chunks, in their order. Of a chunk that was saved again as it grew, the longest counts."""
    names = {file: name for file in chunks if (name := _CHUNK.fullmatch(file.stem))}
    by_id = {names[file]["id"]: file for file in sorted(names, key=lambda file: int(names[file]["length"]))}
    successors = {names[file]["successor"] for file in by_id.values()}
    for first in [file for file in chunks if file not in names or by_id[names[file]["id"]] == file]:
        if first not in names or names[first]["id"] not in successors:
            chain = [first]
            while (
                chain[-1] in names
                and (following := by_id.get(names[chain[-1]]["successor"]))
                and following not in chain
            ):
                chain.append(following)
            yield chain


def read_chain(chain: Sequence[Path], options: Reading) -> Iterator[Recorded]:
    def pieces() -> Iterator[Arrays]:
        before, count = None, 0
        for path in chain:
            with open_arrays(path) as (file,):
                name = _CHUNK.fullmatch(path.stem)
                rows = {key: x[: int(name["length"]) if name else None] for key, x in _rows(file, options).items()}
            actions = np.concatenate([rows["actions"][:1] if before is None else before, rows["actions"]])
            yield rows | {"actions": actions[:-1], "row": rows["row"] + count}
            before, count = actions[-1:], count + len(rows["row"])

    return map(_in_our_terms, Log(str(chain[0]), "chunks of the official DreamerV3", pieces(), leads=True))


def _rows(file: ArrayFile, options: Reading) -> Arrays:
    observed = [key for key in file.keys if not _NOT_OBSERVED.fullmatch(key)]
    if not observed:
        raise BadEpisode(f"it has no observation, only {', '.join(file.keys)}. Name one in data.columns.observations.")
    parts = options.columns.observations or (observed[0] if len(observed) == 1 else {key: key for key in observed})
    flags = {"starts": "is_first", "truncations": "is_last", "terminations": "is_terminal"}
    names = {"observations": parts, "actions": "action", "rewards": options.columns.rewards or "reward"}
    names |= {key: name for key, name in flags.items() if name in file.keys}
    rows = {key: np.atleast_1d(x) for key, x in file.chosen(wanted_columns(names)).items()}
    if "terminations" not in rows and "discount" in file.keys:
        rows["terminations"] = np.ravel(file["discount"]) == 0
    if len({len(x) for x in rows.values()}) > 1:
        raise BadEpisode("it has a Dreamer's keys, but they differ in their rows. Name them in data.columns.")
    return rows | {"row": np.arange(len(rows["actions"]))}


def _in_our_terms(recorded: Recorded) -> Recorded:
    actions = recorded.episode["actions"]
    if (
        actions.ndim == 2
        and actions.shape[1] > 1
        and np.allclose(actions, np.eye(actions.shape[1])[actions.argmax(1)], atol=1e-3)
    ):
        return recorded._replace(episode=recorded.episode | {"actions": actions.argmax(1)})
    return recorded._replace(unit_actions=actions.dtype.kind == "f")
