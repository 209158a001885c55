"""Telling which arrays are images, and bringing them to one form: uint8 [side, side, channels]."""

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

_MIN_SIDE = 8  # a smaller uint8 array is a grid of symbols, as in MiniGrid
_MIN_FLOAT_SIDE = 32
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def layout_of(shape: tuple[int, ...]) -> str | None:
    """The axes of an array read as an image: Height, Width, Channels, and N for a stack of frames."""
    if len(shape) not in (3, 4):
        return "HW" if len(shape) == 2 else None
    *stack, first, second, third = shape
    return "N" * len(stack) + ("CHW" if first < min(second, third) else "HWC")


def is_image(space: Space) -> bool:
    """Whether the space says that it holds pixels. Rank alone does not."""
    if not isinstance(space, spaces.Box) or not (layout := layout_of(space.shape)) or np.any(space.low != 0):
        return False
    size = dict(zip(layout, space.shape, strict=True))
    side = min(size["H"], size["W"])
    if space.dtype == np.uint8:
        return side >= _MIN_SIDE and bool(np.all(space.high == 255))
    white = np.all(space.high == 255) or (np.issubdtype(space.dtype, np.floating) and np.all(space.high == 1))
    return side >= _MIN_FLOAT_SIDE and size.get("C", 1) in (1, 3) and bool(white)


def to_screen(pixels: np.ndarray, layout: str, side: int, grayscale: bool) -> np.ndarray:
    """Frames of a stack become channels."""
    axes = layout + "".join(axis for axis in "NC" if axis not in layout)
    pixels = np.expand_dims(pixels, tuple(range(len(layout), 4))).transpose([axes.index(axis) for axis in "HWNC"])
    if grayscale and pixels.shape[-1] == 3:
        pixels = np.rint(pixels @ _LUMA).astype(np.uint8)
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if pixels.shape[:2] == (side, side):
        return pixels.copy()
    # Nearest keeps the cells of a small grid crisp; a box filter averages a large frame without losing thin lines.
    method = Image.Resampling.NEAREST if max(pixels.shape[:2]) <= side else Image.Resampling.BOX
    planes = [pixels] if pixels.shape[-1] == 3 else np.moveaxis(pixels, -1, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).resize((side, side), method)) for plane in planes])


def to_rgb(screen: np.ndarray) -> np.ndarray:
    """Three channels to look at, from [..., channels]: the last colour frame of a stack, else the last plane."""
    return screen[..., -3:] if screen.shape[-1] % 3 == 0 else screen[..., -1:].repeat(3, -1)
