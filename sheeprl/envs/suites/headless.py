"""Rendering on a machine without a display."""

import ctypes.util
import os
import sys

INSTALL_OPENGL = (
    "On Debian or Ubuntu: apt install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0, "
    "or apt install libosmesa6 and set MUJOCO_GL=osmesa."
)


def choose_backends() -> None:
    """MuJoCo reads MUJOCO_GL once, when it is imported. Pygame would print an error for the missing display."""
    if sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if "MUJOCO_GL" not in os.environ:
        if ctypes.util.find_library("EGL") and ctypes.util.find_library("OpenGL"):
            os.environ["MUJOCO_GL"] = "egl"
        elif ctypes.util.find_library("OSMesa"):
            os.environ["MUJOCO_GL"] = "osmesa"
