"""What the `folder` and `table` formats share besides boxes: image sizes."""

import numpy as np

from indexer.errors import UnreadableFile
from indexer.files import Files
from indexer.parsing.frames import image_size
from indexer.records import Frames


def every_size(files: Files, frames: Frames) -> np.ndarray:
    """Return each frame's width and height (N, 2) from its own header.

    A frame without one takes the first that is known.
    """
    exists = np.broadcast_to(frames.exists, len(frames))
    sizes = [image_size(files, path) if on_disk else None for path, on_disk in zip(frames.paths, exists, strict=True)]
    known = next(filter(None, sizes), None)
    if known is None:
        reason = "normalised boxes need an image's size, and none can be read; restore the images"
        raise UnreadableFile(frames.paths[0], "missing_frames", reason)
    return np.array([size or known for size in sizes])
