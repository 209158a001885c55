"""Pictures of what the world model expects, beside what happened."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from sheeprl.algos.dreamer_v3.networks import DreamerNetworks
from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.images import to_rgb
from sheeprl.envs.rows import Arrays, observation_key
from sheeprl.nn.device import Device

OBSERVED_STEPS = 5
DREAM_STEPS = 50
_PANEL_SIDE = 192
_CAPTION_HEIGHT = 16
_MOST_PLOTS = 12


def longest_episode(batch: Arrays) -> Arrays:
    """The longest run of rows within one episode of a [T, B] batch."""
    runs = []
    for column, is_first in enumerate(batch["is_first"].T):
        starts = sorted({0, *np.flatnonzero(is_first).tolist()})
        runs += [(end - start, start, column) for start, end in zip(starts, [*starts[1:], len(is_first)], strict=True)]
    length, start, column = max(runs)
    return {key: value[start : start + min(length, DREAM_STEPS), column] for key, value in batch.items()}


def save_dream(
    networks: DreamerNetworks, codec: Codec, device: torch.device, episode: Arrays, stem: Path
) -> dict[str, Path]:
    """Write a GIF for the images and a plot for the vectors of [T] rows, and return the files by their tag."""
    observed = max(1, min(OBSERVED_STEPS, len(episode["is_first"]) // 2))
    rows = Device(device).send({key: np.ascontiguousarray(value[:, None]) for key, value in episode.items()})
    with torch.no_grad(), networks.seeding_plugins(0):
        dreamt = networks.dream(rows, observed, torch.Generator(device).manual_seed(0))
    pairs = {
        field.key: (episode[observation_key(field.key)], dreamt[observation_key(field.key)].cpu().numpy())
        for field in codec.fields
        if field.key in codec.decoded
    }
    stem.parent.mkdir(parents=True, exist_ok=True)
    files = {}
    if images := [pair for pair in pairs.values() if pair[0].ndim == 4]:
        files["Dream/images"] = _save_gif(images, observed, stem.with_suffix(".gif"))
    if vectors := {key: pair for key, pair in pairs.items() if pair[0].ndim == 2}:
        files["Dream/vectors"] = _save_plot(vectors, observed, stem.with_suffix(".png"))
    return files


def _save_gif(pairs: list[tuple[np.ndarray, np.ndarray]], observed: int, path: Path) -> Path:
    strips = []
    for truth, prediction in ((to_rgb(a), to_rgb(b)) for a, b in pairs):
        difference = np.abs(truth.astype(np.int16) - prediction).astype(np.uint8)
        strips.append(np.concatenate([truth, prediction, difference], axis=2))
    frames = []
    for step, pixels in enumerate(np.concatenate(strips, axis=1)):
        size = (3 * _PANEL_SIDE, len(pairs) * _PANEL_SIDE)
        frame = Image.new("RGB", (size[0], size[1] + _CAPTION_HEIGHT), "white")
        frame.paste(Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST), (0, _CAPTION_HEIGHT))
        model = ("model: observing", "green") if step < observed else ("model: imagining", "red")
        for panel, (caption, colour) in enumerate([(f"truth, step {step}", "black"), model, ("difference", "black")]):
            ImageDraw.Draw(frame).text((panel * _PANEL_SIDE + 4, 2), caption, fill=colour)
        frames.append(frame)
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=150, loop=0)
    return path


def _save_plot(pairs: dict[str, tuple[np.ndarray, np.ndarray]], observed: int, path: Path) -> Path:
    from matplotlib.figure import Figure  # most runs never draw

    series = [(f"{key}[{i}]", a[:, i], b[:, i]) for key, (a, b) in pairs.items() for i in range(a.shape[1])]
    shown = series[:_MOST_PLOTS]
    columns = min(len(shown), 2 if len(shown) <= 4 else 3)
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(4 * columns, 2.2 * rows + 0.5), layout="constrained")
    for index, (name, truth, prediction) in enumerate(shown):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.axvspan(0, observed - 1, color="0.9", label="observed")
        axes.plot(truth, color="black", label="truth")
        axes.plot(prediction, color="tab:red", label="model")
        axes.plot(prediction - truth, color="tab:blue", linestyle=":", label="difference")
        axes.set_title(name, fontsize=9, parse_math=False)
    figure.axes[0].legend(fontsize=7)
    figure.supxlabel(
        "step" + f" (the first {len(shown)} of {len(series)} numbers)" * (len(shown) < len(series)), fontsize=9
    )
    figure.savefig(path)
    return path
