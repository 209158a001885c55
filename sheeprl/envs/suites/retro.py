"""Console games on stable-retro, which allows one emulator per process."""

from typing import Any

import gymnasium as gym

from sheeprl.errors import UserError, did_you_mean, import_extra


def make(id: str, **arguments: Any) -> gym.Env:
    retro = import_extra("stable_retro", "retro")
    games = retro.data.list_games()
    if id not in games:
        raise UserError(f"env.id={id} is not a stable-retro game.{did_you_mean(id, games)}")
    try:
        return retro.make(id, **{"render_mode": "rgb_array"} | arguments)
    except FileNotFoundError as error:
        raise UserError(
            f"{id} has no ROM or state here ({error}). Run: python -m stable_retro.import <folder>"
        ) from error
    except RuntimeError as error:
        if "multiple emulator" not in str(error):
            raise
        raise UserError("stable-retro allows one emulator per process. Set env.sync_env=False.") from error
