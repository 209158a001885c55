"""Running the commands, in this process or in a real one."""

import os
import time
from pathlib import Path

import psutil

from benchmarks.faults import start_command
from tests.support import tiny

RUN = Path("logs/runs/run/version_0")
ENDLESS = tiny.arguments("root_dir=.", "run_name=run", "algo.total_steps=1e6", "buffer.size=1e5", "checkpoint.every=30")


class Running:
    def __init__(self, arguments, command="train", name="output"):
        self.file = Path(f"{name}.txt").absolute()
        self.process = start_command(list(map(str, arguments)), self.file, command)

    @property
    def output(self):
        return self.file.read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.01)

    def wait_for_training(self):
        self.wait_until(lambda: any(Path().rglob("ckpt_*.ckpt")))

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def signal_group(self, number):
        os.killpg(self.process.pid, number)

    def exit_code(self):
        self.process.join(180)
        return self.process.exitcode

    def close(self):
        self.process.kill()
        self.process.join()


def assert_all_exit(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(alive, processes)):
        assert time.monotonic() < deadline, "a process outlived its run"
        time.sleep(0.05)
