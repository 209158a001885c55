"""Showing an env's episodes in a window, and recording chosen ones as mp4 files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import HumanRendering

from sheeprl.envs.codec.images import to_rgb
from sheeprl.envs.wrappers import as_bytes
from sheeprl.errors import UserError

log = logging.getLogger(__name__)

_MIN_SIDE = 256  # smaller frames are enlarged by a whole factor, which players would otherwise blur


def _enlarged(frame: np.ndarray) -> np.ndarray:
    zoom = -(-_MIN_SIDE // max(frame.shape[:2]))
    return frame.repeat(zoom, 0).repeat(zoom, 1)


class VideoWriter:
    """Encodes an mp4 file one frame at a time."""

    def __init__(self, path: Path, fps: float, first_frame: np.ndarray) -> None:
        import av  # late, because importing it can freeze OpenCV's windows

        path.parent.mkdir(parents=True, exist_ok=True)
        self.container = av.open(str(path.absolute()), "w")
        self.stream = self.container.add_stream("h264", rate=Fraction(fps).limit_denominator(100))
        self.stream.options = {"preset": "veryfast"}
        self.stream.height, self.stream.width = (side + side % 2 for side in first_frame.shape[:2])

    def add(self, frame: np.ndarray) -> None:
        import av

        self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

    def close(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()


class _Screen(gym.Env):
    """Holds a frame for `HumanRendering`, which draws it at each reset and waits out the frame rate."""

    render_mode, observation_space, action_space = "rgb_array", gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def __init__(self, fps: float) -> None:
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        self.frame = options["frame"] if options else None
        return 0, {}

    def render(self) -> Any:
        return self.frame


class VideoRecorder:
    """Records `render()`, or else the image observation. After a failure it warns and stays off."""

    def __init__(self, env: gym.Env, action_repeat: int) -> None:
        self.env = env
        self.fps = (env.metadata.get("render_fps") or 30) / action_repeat
        self.path: Path | None = None
        self.writer: VideoWriter | None = None
        self.failed = False
        self.window: gym.Env | None = None

    def open_window(self) -> None:
        self.window = HumanRendering(_Screen(self.fps))

    def start(self, path: Path | None) -> None:
        self.finish()
        self.path = None if self.failed else path

    def add(self, image: np.ndarray | None) -> None:
        if self.window:
            self.window.reset(options={"frame": _enlarged(self._frame(image))})
        if self.path:
            with self._surviving():
                frame = _enlarged(self._frame(image))
                self.writer = self.writer or VideoWriter(self.path, self.fps, frame)
                self.writer.add(frame)

    def close(self) -> None:
        self.finish()
        if self.window:
            self.window.close()

    def _frame(self, image: np.ndarray | None) -> np.ndarray:
        if self.env.render_mode == "rgb_array" and (frame := self.env.render()) is not None:
            image = np.atleast_3d(as_bytes(frame))[..., :3]
        if image is None:
            raise UserError("The env neither renders in rgb_array mode nor has an image observation")
        return to_rgb(image)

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
