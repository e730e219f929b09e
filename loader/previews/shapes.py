"""The shapes that can be drawn. A transform may give any key any shape, so the others are left out with a note."""

from collections.abc import Iterable, Mapping

import numpy as np

from loader.batches import Kind
from loader.previews.tensors import Values

# For one sample. A capital letter is one length throughout its group, and "..." is any number of axes.
OF_ROLES = {
    "images": ("K 3 h w",),
    "boxes": ("K 4", "K objects 4"),
    "masks": ("K h w", "K objects h w"),
    "maps": ("K ... h w",),
    "padding": ("K h w",),
    "sizes": ("K 2",),
    "is_frame": ("K",),
    "visible": ("K", "K objects"),
}
_OF_HARD_EXAMPLES = {"valid": ("K",), "items": ("K",), "images": ("K 3 h w",)}
_OF_CAMERAS = {
    "frame_number": ("", "V"),
    "image_rgb": ("3 h w", "V 3 h w"),
    **dict.fromkeys(("mask_crop", "fg_probability"), ("1 h w", "V 1 h w")),
    **dict.fromkeys(("depth_map", "depth_mask"), ("1 H W", "V 1 H W")),
}
_GROUPS: list[Mapping[str, tuple[str, ...]]] = [
    {f"reference_{name}": shapes for name, shapes in OF_ROLES.items()},
    {f"target_{name}": shapes for name, shapes in OF_ROLES.items()} | {"is_positive": ("K",)},
    *({f"hard_{kind}_{name}": own for name, own in _OF_HARD_EXAMPLES.items()} for kind in ("positive", "negative")),
    {"object_ids": ("objects",), "depth": ("h w",), "frames": ("2",), "translation": ("",), "yaw": ("",)},
    {"candidate_valid": ("2 N",), "candidate_coords": ("2 N 2",), "candidate_scores": ("2 N",)},
]
_OF_INSTANCES = {"masks": ("N h w",), "boxes": ("N 4",), "num_instances": ("",)}
_OF_KINDS = {"images": ("... 3 h w",), "boxes": ("... 4",), "masks": ("... h w",)}


def drawable(values: Values, kinds: Mapping[str, Kind]) -> tuple[Values, list[str]]:
    """Return a sample without the keys whose shapes cannot be drawn, and a note about each of those."""
    groups = [*_GROUPS, _OF_CAMERAS if "opencv_K" in values else {}, _OF_INSTANCES if "instance_ids" in values else {}]
    groups.append({key: _OF_KINDS[kind] for key, kind in kinds.items() if kind in _OF_KINDS})
    notes: dict[str, str] = {}
    for group in groups:
        lengths: dict[str, int] = {}
        for key, shapes in group.items():
            if key in values and not any(_fits(values[key], shape.split(), lengths) for shape in shapes):
                wanted = " or ".join(_batched(lengths.get(axis, axis) for axis in shape.split()) for shape in shapes)
                notes.setdefault(key, f"{key} is not drawn: it is {_described(values[key])}, not {wanted}.")
    return {key: value for key, value in values.items() if key not in notes}, list(notes.values())


def _fits(value: object, axes: list[str], lengths: dict[str, int]) -> bool:
    """Return whether the value has these axes. If so, add the `lengths` that its capital letters stand for."""
    if not isinstance(value, np.ndarray | np.number | np.bool_ | int | float):
        return False
    shape = np.shape(value)
    if "..." in axes:
        at = axes.index("...")
        axes = [*axes[:at], *["any"] * (len(shape) - len(axes) + 1), *axes[at + 1 :]]
    if len(axes) != len(shape):
        return False
    pairs = list(zip(axes, shape, strict=True))
    if any(not length and axis in ("h", "w", "H", "W") for axis, length in pairs):
        return False
    if any(length != (int(axis) if axis.isdigit() else lengths.get(axis, length)) for axis, length in pairs):
        return False
    lengths |= {axis: length for axis, length in pairs if axis.isupper()}
    return True


def _described(value: object) -> str:
    return _batched(value.shape) if isinstance(value, np.ndarray) else f"a list of {type(value).__name__}"


def _batched(axes: Iterable[object]) -> str:
    return f"({', '.join(map(str, ['B', *axes]))})"
