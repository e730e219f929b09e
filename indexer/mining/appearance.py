"""The default embedder: colour and gradient statistics on a grid."""

import cv2
import numpy as np

FEATURE_GRID = 7

_LAYOUT_GRID = 4  # Coarse, so that a shifted or slightly turned object stays near.
_ORIENTATIONS = 8
_COLOUR_LEVELS = 4  # For each of red, green and blue.
_FLAT = 1e-3  # A mean gradient below this is noise, and is not stretched into a pattern.


class Appearance:
    name = "default"
    description = (
        "colours and edge directions on a grid. It tells apart boxes that differ in colour, texture or outline, "
        "and knows nothing of what kind of object they show."
    )
    crop_size = 2 * FEATURE_GRID * _LAYOUT_GRID

    def embed(self, crops: np.ndarray) -> np.ndarray:
        """Describe each crop by its colours, its edges and where its colours lie.

        Each part is about a unit long at most.
        """
        colours = _to_lab(crops)
        layout = _pool(colours, _LAYOUT_GRID).reshape(len(crops), -1) / _LAYOUT_GRID
        edges = _pool(_oriented_gradients(colours[..., 0]), _LAYOUT_GRID).reshape(len(crops), -1)
        edges /= edges.sum(axis=1, keepdims=True) + _FLAT * _LAYOUT_GRID**2
        # Between the square roots of histograms, Euclidean distance is Hellinger's, which no one bin dominates.
        return np.hstack([np.sqrt(_colour_histograms(crops)), np.sqrt(edges), layout])

    def features(self, crops: np.ndarray) -> np.ndarray:
        """Return 14 channels: each cell's mean and deviation in Lab, and its gradient strength in 8 directions."""
        colours = _to_lab(crops)
        means = _pool(colours, FEATURE_GRID)
        deviations = np.sqrt(np.maximum(_pool(colours**2, FEATURE_GRID) - means**2, 0))
        edges = np.sqrt(_pool(_oriented_gradients(colours[..., 0]), FEATURE_GRID))
        return np.ascontiguousarray(np.concatenate([means, deviations, edges], axis=3).transpose(0, 3, 1, 2))

    def weights(self) -> bytes:
        return b""


def _to_lab(crops: np.ndarray) -> np.ndarray:
    """Convert crops to CIELAB over 100, in which equal distances look about equally different."""
    column = crops.reshape(-1, *crops.shape[2:]).astype(np.float32) / 255
    return cv2.cvtColor(column, cv2.COLOR_RGB2Lab).reshape(crops.shape) / 100


def _pool(maps: np.ndarray, grid: int) -> np.ndarray:
    """Average maps (n, S, S, C) over the cells of a grid, to (n, grid, grid, C)."""
    count, size, _, channels = maps.shape
    rows = maps.reshape(count, grid, size // grid, size, channels).mean(axis=2)
    return rows.reshape(count, grid, grid, size // grid, channels).mean(axis=3)


def _oriented_gradients(lightness: np.ndarray) -> np.ndarray:
    """Return each gradient's strength (n, S, S, orientations), shared between the two nearest unsigned directions."""
    down, across = np.gradient(lightness, axis=(1, 2))
    direction = np.arctan2(down, across) * (_ORIENTATIONS / np.pi)
    below = np.floor(direction)
    strength, share = np.hypot(down, across).ravel(), (direction - below).ravel()
    bins, pixels = below.astype(np.int8).ravel(), np.arange(lightness.size)
    gradients = np.zeros((lightness.size, _ORIENTATIONS), np.float32)
    gradients[pixels, bins % _ORIENTATIONS] = strength * (1 - share)
    gradients[pixels, (bins + 1) % _ORIENTATIONS] = strength * share
    return gradients.reshape(*lightness.shape, _ORIENTATIONS)


def _colour_histograms(crops: np.ndarray) -> np.ndarray:
    """Return histograms (n, levels³) that sum to 1.

    The middle counts most, since a box's corners are mostly background.
    """
    count, size = crops.shape[:2]
    window = np.hanning(size + 2)[1:-1].astype(np.float32)
    weights = np.outer(window, window).reshape(-1, 1) / window.sum() ** 2
    # A value is shared between its two nearest levels, so that a small change of light moves little.
    positions = np.linspace(0, _COLOUR_LEVELS - 1, 256)[:, None]
    shares = np.maximum(1 - np.abs(positions - np.arange(_COLOUR_LEVELS)), 0).astype(np.float32)
    red, green, blue = (shares.take(crops[..., channel].reshape(count, -1), axis=0) for channel in range(3))
    red_green = (red[..., None] * green[..., None, :]).reshape(count, size * size, -1)
    return (red_green.transpose(0, 2, 1) @ (blue * weights)).reshape(count, -1)
