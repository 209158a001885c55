"""Rendering MuJoCo on a machine without a display."""

import ctypes.util
import os
import sys

INSTALL = (
    "On Debian or Ubuntu: apt install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0, "
    "or apt install libosmesa6 and set MUJOCO_GL=osmesa."
)


def choose_backend() -> None:
    """MuJoCo reads MUJOCO_GL once, when it is imported."""
    if sys.platform == "linux" and not os.environ.keys() & {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"}:
        if ctypes.util.find_library("EGL") and ctypes.util.find_library("OpenGL"):
            os.environ["MUJOCO_GL"] = "egl"
        elif ctypes.util.find_library("OSMesa"):
            os.environ["MUJOCO_GL"] = "osmesa"
