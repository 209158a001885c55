"""The stateless translation between an env's spaces and the agent's arrays."""

from sheeprl.envs.codec.codec import Codec

__all__ = ["Codec"]
