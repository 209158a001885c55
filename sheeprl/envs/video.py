"""Recording chosen episodes of an env as mp4 files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import gymnasium as gym
import numpy as np

from sheeprl.envs.codec.images import to_rgb
from sheeprl.envs.wrappers import as_bytes

log = logging.getLogger(__name__)

_MIN_SIDE = 256  # smaller frames are enlarged by a whole factor, which players would otherwise blur


class VideoWriter:
    """Encodes an mp4 file one frame at a time."""

    def __init__(self, path: Path, fps: float, first_frame: np.ndarray) -> None:
        import av  # late, because importing it can freeze OpenCV's windows

        path.parent.mkdir(parents=True, exist_ok=True)
        self.container = av.open(str(path.absolute()), "w")
        self.stream = self.container.add_stream("h264", rate=Fraction(fps).limit_denominator(100))
        self.stream.options = {"preset": "veryfast"}
        self.zoom = -(-_MIN_SIDE // max(first_frame.shape[:2]))
        self.stream.height, self.stream.width = (
            side * self.zoom + side * self.zoom % 2 for side in first_frame.shape[:2]
        )

    def add(self, frame: np.ndarray) -> None:
        import av

        frame = frame.repeat(self.zoom, 0).repeat(self.zoom, 1)
        self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

    def close(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()


class VideoRecorder:
    """Records `render()`, or else the image observation. After a failure it warns and stays off."""

    def __init__(self, env: gym.Env, action_repeat: int) -> None:
        self.env = env
        self.fps = (env.metadata.get("render_fps") or 30) / action_repeat
        self.path: Path | None = None
        self.writer: VideoWriter | None = None
        self.failed = False

    def start(self, path: Path | None) -> None:
        self.finish()
        self.path = None if self.failed else path

    def add(self, image: np.ndarray | None) -> None:
        if self.path is None:
            return
        with self._surviving():
            if self.env.render_mode == "rgb_array" and (frame := self.env.render()) is not None:
                image = np.atleast_3d(as_bytes(frame))[..., :3]
            if image is None:
                raise ValueError("the env neither renders in rgb_array mode nor has an image observation")
            pixels = to_rgb(image)
            self.writer = self.writer or VideoWriter(self.path, self.fps, pixels)
            self.writer.add(pixels)

    def finish(self) -> None:
        writer, self.writer, self.path = self.writer, None, None
        if writer:
            with self._surviving():
                writer.close()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("No video is recorded: %s.", error)
            self.failed, self.path, self.writer = True, None, None
