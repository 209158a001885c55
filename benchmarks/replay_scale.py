"""Save, resume and sample with 100k and then 1M rows of 64x64 images in a buffer of 1M. It needs 13 GB of disk.

python -m benchmarks.replay_scale
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from sheeprl.replay.buffer import ReplayBuffer
from sheeprl.replay.sampler import Sampler
from sheeprl.replay.segments import entries_of

LAYOUT = {"obs/rgb": ("uint8", (64, 64, 3)), "action": ("float32", (9,)), "reward": ("float32", ())}
ENVS = 4


def timed(function, repeats, before=lambda: None):
    times = []
    for _ in range(repeats):
        before()
        started = time.perf_counter()
        function()
        times.append(time.perf_counter() - started)
    return f"{1000 * median(times):.1f} ms"


def report(store, folder, row):
    def resume():
        resumed = ReplayBuffer(folder, LAYOUT, store.capacity, ENVS, memmap=True)
        resumed.restore(manifest, folder)
        resumed.close()

    def check():
        if damage := next(filter(None, (entry.damage(folder) for entry in entries_of(manifest, folder))), None):
            raise RuntimeError(damage)

    # A resume copies the last segment, so both sizes are measured with it equally full.
    while store.segments[-1].entry.ticks != store.segment_ticks // 2:
        store.append(row)
    store.save()
    save = timed(store.save, 9, before=lambda: [store.append(row) for _ in range(25)])
    manifest = store.save()
    # A twin reads each batch just before it is timed, so its pages are cached even where the kernel drops idle ones.
    sampler, twin = (Sampler(store, 16, 64, None, seed=0, rank=0) for _ in range(2))
    sample = timed(sampler.sample, 200, before=twin.sample)
    process = psutil.Process()
    memory = process.memory_full_info().uss / 1e6
    times = f"{save} | {timed(check, 3)} | {timed(resume, 9)} | {sample}"
    print(f"| {store.rows:,} | {times} | {memory:.0f} MB | {process.num_fds()} |")


def main():
    rng = np.random.default_rng(0)
    row = {key: rng.integers(0, 255, (ENVS, *shape)).astype(dtype) for key, (dtype, shape) in LAYOUT.items()}
    print(
        "| Rows | Save, after 100 new rows | Check the sums | Restore | Sample 16 x 64 | Private memory | Open files |"
    )
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        store = ReplayBuffer(Path(scratch), LAYOUT, 1_000_000, ENVS, memmap=True)
        for rows in (100_000, 1_000_000):
            while store.rows < rows:
                store.append(row)
            report(store, Path(scratch), row)
        store.close()


if __name__ == "__main__":
    main()
