"""Telling which arrays are images, and bringing them to one form: uint8 [side, side, channels]."""

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

_MIN_SIDE = 8  # a smaller uint8 array is a grid of symbols, as in MiniGrid
_MIN_FLOAT_SIDE = 32
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def layout_of(shape: tuple[int, ...], order: str | None = None) -> str | None:
    """The axes of an array read as an image: Height, Width, Channels, and N for a stack of frames.

    Without an `order` for the last three, the channels come first if that is the shortest.
    """
    if len(shape) not in (3, 4):
        return "HW" if len(shape) == 2 else None
    *stack, first, second, third = shape
    return "N" * len(stack) + (order or ("CHW" if first < min(second, third) else "HWC"))


def is_image(space: Space) -> bool:
    """Whether the space's dtype, bounds and size mark it as an image."""
    if not isinstance(space, spaces.Box) or not (layout := layout_of(space.shape)) or np.any(space.low != 0):
        return False
    size = dict(zip(layout, space.shape, strict=True))
    side = min(size["H"], size["W"])
    if space.dtype == np.uint8:
        return side >= _MIN_SIDE and bool(np.all(space.high == 255))
    white = np.all(space.high == 255) or (np.issubdtype(space.dtype, np.floating) and np.all(space.high == 1))
    return side >= _MIN_FLOAT_SIDE and size.get("C", 1) in (1, 3) and bool(white)


def to_screen(pixels: np.ndarray, layout: str, side: int, grayscale: bool) -> np.ndarray:
    """Resize to [side, side, channels], where the frames of a stack become channels. Batch axes are kept."""
    batch, shape = pixels.shape[: -len(layout)], pixels.shape[-len(layout) :]
    axes = "B" + layout + "".join(axis for axis in "NC" if axis not in layout)
    pixels = pixels.reshape(-1, *shape, *[1] * (4 - len(layout))).transpose([axes.index(axis) for axis in "BHWNC"])
    if grayscale and pixels.shape[-1] == 3:
        pixels = np.rint(pixels @ LUMA).astype(np.uint8)
    pixels = pixels.reshape(*pixels.shape[:3], -1)
    if pixels.shape[1:3] != (side, side):
        planes = [pixels] if pixels.shape[-1] == 3 else np.moveaxis(pixels, -1, 0)
        pixels = np.concatenate([_resized(plane, side).reshape(len(pixels), side, side, -1) for plane in planes], -1)
    return pixels.reshape(*batch, side, side, -1).copy()


def _resized(images: np.ndarray, side: int) -> np.ndarray:
    """Pillow resizes widths, then heights. So it can take all the images at once: in a column, then in a row."""
    count, height, width, *colours = images.shape
    method = _method((height, width), side)
    column = Image.fromarray(images.reshape(-1, width, *colours)).resize((side, count * height), method)
    row = np.asarray(column).reshape(count, height, side, *colours).swapaxes(0, 1).reshape(height, -1, *colours)
    resized = Image.fromarray(row).resize((count * side, side), method)
    return np.asarray(resized).reshape(side, count, side, *colours).swapaxes(0, 1)


def _method(size: tuple[int, int], side: int) -> Image.Resampling:
    """Nearest keeps the cells of a small grid crisp; a box filter averages a large frame without losing thin lines."""
    return Image.Resampling.NEAREST if max(size) <= side else Image.Resampling.BOX


def resizing_weights(size: tuple[int, int], axis: int, side: int) -> np.ndarray:
    """[size[axis], side]: the matrix that resizes one axis, in the fixed point that Pillow works in."""
    weights = Image.fromarray(np.eye(size[axis], dtype=np.float32)).resize((side, size[axis]), _method(size, side))
    return np.rint(np.asarray(weights, np.float64) * 2**22) / 2**22


def from_screen(screen: np.ndarray, layout: str, shape: tuple[int, ...]) -> np.ndarray:
    """Approximately undo `to_screen`, by nearest-neighbor resizing."""
    size = {"N": 1, "C": 1} | dict(zip(layout, shape, strict=True))
    rows, columns = (((np.arange(size[axis]) + 0.5) * len(screen) / size[axis]).astype(int) for axis in "HW")
    pixels = screen[rows[:, None], columns].reshape(size["H"], size["W"], size["N"], -1)
    pixels = np.broadcast_to(pixels, [size[axis] for axis in "HWNC"])
    axes = layout + "".join(axis for axis in "NC" if axis not in layout)
    return pixels.transpose(["HWNC".index(axis) for axis in axes]).reshape(shape).copy()


def to_rgb(screen: np.ndarray) -> np.ndarray:
    """Three channels to look at, from [..., channels]: the last colour frame of a stack, else the last plane."""
    return screen[..., -3:] if screen.shape[-1] % 3 == 0 else screen[..., -1:].repeat(3, -1)
