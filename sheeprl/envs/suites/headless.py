"""Rendering on a machine without a display."""

import ctypes.util
import os
import sys

INSTALL_OPENGL = (
    "On Debian or Ubuntu: apt install libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0, "
    "or apt install libosmesa6 and set MUJOCO_GL=osmesa."
)


def can_open_windows() -> bool:
    """Whether there is a display, or the user has chosen a driver for pygame."""
    return _has_display() or ("SDL_VIDEODRIVER" in os.environ and "SHEEPRL_CHOSE_SDL_DRIVER" not in os.environ)


def _has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def choose_backends() -> None:
    """MuJoCo reads MUJOCO_GL once, when it is imported. Pygame would print an error for the missing display."""
    if _has_display():
        return
    if "SDL_VIDEODRIVER" not in os.environ:
        os.environ.update(SDL_VIDEODRIVER="dummy", SHEEPRL_CHOSE_SDL_DRIVER="1")
    if "MUJOCO_GL" not in os.environ:
        if ctypes.util.find_library("EGL") and ctypes.util.find_library("OpenGL"):
            os.environ["MUJOCO_GL"] = "egl"
        elif ctypes.util.find_library("OSMesa"):
            os.environ["MUJOCO_GL"] = "osmesa"
