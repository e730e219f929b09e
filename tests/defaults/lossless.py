"""A lossless JPEG (SOF3), which neither Pillow nor OpenCV writes."""

import struct

import numpy as np


def _segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def lossless_jpeg(pixels):
    """From uint8 (height, width, 3). Each value is predicted by its left neighbour, or at a row's start from above."""
    height, width, _ = pixels.shape
    values = pixels.astype(np.int32)
    predicted = np.roll(values, 1, axis=1)
    predicted[1:, 0], predicted[0, 0] = values[:-1, 0], 128
    errors = (values - predicted).ravel()
    sizes = np.frexp(np.abs(errors))[1]
    codes = sizes << sizes | np.where(errors < 0, errors + (1 << sizes) - 1, errors)  # A size is coded in four bits.
    places = np.arange(11, -1, -1, dtype=np.int32)
    bits = (codes[:, None] >> places & 1)[places < sizes[:, None] + 4]
    scan = np.packbits(np.concatenate([bits, np.ones(-len(bits) % 8, int)])).tobytes().replace(b"\xff", b"\xff\0")
    return b"".join(
        [
            b"\xff\xd8",
            _segment(0xC3, struct.pack(">BHHB", 8, height, width, 3) + b"R\x11\0G\x11\0B\x11\0"),
            _segment(0xC4, bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)])),
            _segment(0xDA, b"\x03R\0G\0B\0\x01\0\0"),
            scan,
            b"\xff\xd9",
        ]
    )
