"""From an object's shapes to its track, with the frames between key frames filled in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from indexer.files import Files
from indexer.media.rle import Rle
from indexer.parsing.box_formats import upright_around
from indexer.parsing.placements import Placement, place_boxes
from indexer.readers.cvat.shapes import Shape, mask_of
from indexer.records import Track


@dataclass
class Object:
    """A `<track>`, or a shape of an `<image>`, which has no `id`. Its shapes are in the order of their frames."""

    id: int | None
    label: str | None
    shapes: list[Shape]


def gaps(shapes: list[Shape], step: int, end: int | None) -> Iterator[tuple[Shape, Shape, range]]:
    """Yield the frames without a row on which the object is in view, each stretch with the shapes around it.

    A track that is never ended stays where it is up to frame `end`, if that is given.
    """
    last = [] if end is None else [shapes[-1]._replace(frame=end + step)]
    for before, after in pairwise([*shapes, *last]):
        if not before.is_outside and after.frame - before.frame > step:
            yield before, after, range(before.frame + step, after.frame, step)


def interpolated(before: Shape, after: Shape, frames: range) -> Iterator[Shape]:
    """Yield the shapes between two key frames, as CVAT moves a box. An outline that changes gives only its box."""
    turn = (after.degrees - before.degrees + 180) % 360 - 180
    region = before.region if before.region is after.region else None
    for frame in frames:
        share = (frame - before.frame) / (after.frame - before.frame)
        corners = tuple(a + share * (b - a) for a, b in zip(before.corners, after.corners, strict=True))
        yield before._replace(frame=frame, corners=corners, degrees=before.degrees + share * turn, region=region)


def make_tracks(
    files: Files, path: str, objects: list[Object], numbers: range, placements: Sequence[Placement]
) -> list[Track]:
    """Return the objects' tracks, in a sequence whose frames have these `numbers` and `placements`."""
    tracks, used = [], set[int]()
    spare = 1 + max((each.id for each in objects if each.id is not None), default=-1)
    for each in objects:
        id, spare = (spare, spare + 1) if each.id is None or each.id in used else (each.id, spare)
        used.add(id)
        shapes, positions = each.shapes, [numbers.index(shape.frame) for shape in each.shapes]
        places = [placements[position] for position in positions]
        corners = upright_around(np.array([s.corners for s in shapes], float), np.array([s.degrees for s in shapes]))
        is_outside = [shape.is_outside for shape in shapes]
        names = dict.fromkeys(name for shape in shapes for name in shape.attributes)
        track = Track(
            place_boxes(corners, np.array([place.matrix for place in places])),
            np.array(positions),
            id,
            each.label,
            absent=is_outside,
            out_of_view=is_outside,
            occluded=[shape.is_occluded for shape in shapes],
            masks=[_mask(files, path, shape, place) for shape, place in zip(shapes, places, strict=True)],
            columns={name: [shape.attributes.get(name) for shape in shapes] for name in names},
        )
        tracks.append(track)
    return tracks


def _mask(files: Files, path: str, shape: Shape, placement: Placement) -> Rle | None:
    if shape.region is None or shape.is_outside or 0 in placement.size:
        return None
    try:
        return mask_of(shape.region, placement)
    except ValueError as error:
        files.report("bad_mask", f"a shape on frame {shape.frame} keeps its box but has no mask: {error}", path)
        return None
