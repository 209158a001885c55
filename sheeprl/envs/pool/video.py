"""An mp4 file written a frame at a time."""

from fractions import Fraction
from pathlib import Path

import numpy as np

_MIN_SIDE = 256  # smaller frames are enlarged by a whole factor, which players would otherwise blur


class VideoWriter:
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
