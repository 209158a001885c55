"""Random streams without state.

Each draw is seeded from the run's seed, the stream's name and the counters that place it in the run. So a
checkpoint holds no generator, and no stream can disturb another.
"""

import hashlib


def derive_seed(seed: int, stream: str, *counters: int) -> int:
    """A 31-bit seed, which every env library accepts."""
    digest = hashlib.blake2s(repr((seed, stream, counters)).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1
