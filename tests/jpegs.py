"""JPEGs of every kind that a window can be cut from."""

import cv2
import numpy as np

SAMPLINGS = {
    "4:2:0": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
    "4:2:2": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_422,
    "4:4:4": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    "4:4:0": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440,
    "4:1:1": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411,
    "grey": cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420,
}


def jpeg_of(size, seed=0, sampling="4:2:0", restart=0, optimise=False, quality=90, progressive=False):
    """A slope from black to white, with noise on its lower part.

    Neighbouring blocks differ little, so an optimised table lacks the large DC differences that a cut needs.
    """
    (width, height), random = size, np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width, :1][:2]
    slope = 255 * np.abs(np.sin(x / width * random.uniform(1, 3, 3) + y / height * random.uniform(0, 2, 3)))
    pixels = (slope + random.normal(0, 60, slope.shape) * (y >= height // 4)).clip(0, 255).astype(np.uint8)
    options = {
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: SAMPLINGS[sampling],
        cv2.IMWRITE_JPEG_RST_INTERVAL: restart,
        cv2.IMWRITE_JPEG_OPTIMIZE: optimise,
        cv2.IMWRITE_JPEG_PROGRESSIVE: progressive,
    }
    flags = [int(each) for pair in options.items() for each in pair]
    return cv2.imencode(".jpg", pixels[..., 0] if sampling == "grey" else pixels, flags)[1].tobytes()
