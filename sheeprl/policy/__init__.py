"""A trained agent, ready to act."""

from sheeprl.policy.player import Player
from sheeprl.policy.policy import Future, Policy

__all__ = ["Future", "Player", "Policy"]
