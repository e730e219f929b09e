"""Comparing and measuring what a loader returns."""

import numpy as np
import torch


def by_sample(batches):
    """{sample number: {key: value}}, with lists of tensors split by sample too."""
    samples = {}
    for batch in batches:
        for row, number in enumerate(batch["sample"].tolist()):
            assert number not in samples
            samples[number] = {key: _row(key, value, row) for key, value in batch.items()}
    return samples


def _row(key, value, row):
    return [level[row] for level in value] if key.startswith("anchor_") else value[row]


def assert_same(first, second):
    """Equal bit for bit, apart from padding, which must hold only the filler."""
    assert first.keys() == second.keys()
    for key, value in first.items():
        if isinstance(value, dict):
            assert_same(value, second[key])
        elif isinstance(value, torch.Tensor):
            _assert_same_but_for_padding(key, value, second[key])
        elif isinstance(value, list) and isinstance(value[0], torch.Tensor):
            for pair in zip(value, second[key], strict=True):
                _assert_same_but_for_padding(key, *pair)
        else:
            assert value == second[key], key


def _assert_same_but_for_padding(key, first, second):
    assert first.dtype == second.dtype, key
    shape = [max(sides) for sides in zip(first.shape, second.shape, strict=True)]
    padded = [torch.full(shape, -1 if key == "anchor_labels" else 0, dtype=first.dtype) for _ in range(2)]
    for whole, part in zip(padded, (first, second), strict=True):
        whole[tuple(map(slice, part.shape))] = part
    torch.testing.assert_close(*padded, rtol=0, atol=0, equal_nan=True, msg=key)


def red_box(image):
    """x1, y1, x2, y2 of the red rectangle in a (3, H, W) uint8 image, to a fraction of a pixel."""
    redness = (image[0].float() - image[2].float()).numpy()
    x1, x2 = _half_way(redness.max(axis=0), redness.min(), redness.max())
    y1, y2 = _half_way(redness.max(axis=1), redness.min(), redness.max())
    return [x1, y1, x2, y2]


def _half_way(profile, low, high):
    inside = np.flatnonzero(profile > (low + high) / 2)
    return float(inside[0]), float(inside[-1] + 1)
