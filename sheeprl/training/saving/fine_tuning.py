"""Starting a new run from one that explored."""

import logging

from sheeprl.config.schema import Config
from sheeprl.envs.codec import Codec
from sheeprl.errors import UserError
from sheeprl.replay.manifest import entries_of
from sheeprl.replay.store import Store
from sheeprl.runs.folder import RunFolder
from sheeprl.runs.lookup import Found, find

log = logging.getLogger(__name__)

_WITHOUT = "Or go on without it: buffer.load_from_exploration=False."


def explored_run(config: Config, codec: Codec, ranks: int) -> Found | None:
    """Its checkpoint, once that is known to hold all that is asked of it."""
    if not config.checkpoint.exploration_ckpt_path:
        return None
    found = find(config.checkpoint.exploration_ckpt_path)
    codec.require_same(Codec.from_dict(found.checkpoint["codec"]))
    if config.buffer.load_from_exploration:
        manifests = [rank["replay"] for rank in found.checkpoint.get("ranks", [])]
        if len(manifests) != ranks or None in manifests:
            there = (
                f"the replay of {len(manifests)} ranks. Set fabric.devices to that"
                if any(manifests)
                else "no replay. Give one that does"
            )
            raise UserError(f"{found.path} holds {there}. {_WITHOUT}")
        for rank, manifest in enumerate(manifests):
            for entry in entries_of(manifest, found.path):
                if damage := entry.damage(_folder(found).replay(rank)):
                    raise UserError(f"The explored replay cannot be loaded: {damage}. Put that file back. {_WITHOUT}")
    log.info("Fine-tuning the world model, and the task's actor and critic, of %s", found.path)
    return found


def take_replay(explored: Found, store: Store, rank: int) -> None:
    store.restore(explored.checkpoint["ranks"][rank]["replay"], _folder(explored).replay(rank))


def _folder(found: Found) -> RunFolder:
    return RunFolder.around(found.path) or RunFolder(found.path.parent)
