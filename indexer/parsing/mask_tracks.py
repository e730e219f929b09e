"""Turning a video's mask files into tracks, and reporting the masks that were spoilt."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from indexer import limits
from indexer.errors import UnreadableFile
from indexer.files import Files, join, natural_order
from indexer.media.pictures import IMAGE_SUFFIXES, is_image
from indexer.parsing.frame_names import stem_of
from indexer.parsing.frames import NumberedImages, first_size, image_names
from indexer.parsing.mask_faults import Blending, blending, stretched
from indexer.parsing.masks import LEAST_WHITE, VISIBLE_ABOVE_PIXELS, VOID, Runs, decode_ids, object_pixels
from indexer.records import Frames, Track

_MOST_GREY_IDS = 64
_NEARLY_WHITE = 224
_WHITE_PER_GREY = 4  # The least ratio of their pixels at which greys are taken for flaws of a white object.
_AS_IDS = "save the ids as a palette PNG, and resize it only with nearest neighbour"


class Objects:
    """One mask's objects. `rows` has each id's pixel count and box, and `stretched` the ids with stray pixels."""

    def __init__(self, runs: Runs) -> None:
        measures = zip(runs.ids.tolist(), runs.pixels.tolist(), runs.boxes.tolist(), strict=True)
        self.rows = {value: (pixels, *box) for value, pixels, box in measures}
        self.stretched = stretched(runs)


@dataclass
class _Mask:
    """One mask, read both as ids and as black and white, since only the whole video shows which is right."""

    path: str
    size: tuple[int, int]  # width, height
    is_grey: bool
    blending: Blending
    as_ids: Objects
    as_white: Objects | None  # Its lighter half as one object, if it is grey and has such pixels.
    flat_greys: int  # Pixels amid eight of the same grey, which a soft edge or a speck does not have.

    @property
    def greys(self) -> list[int]:
        return [value for value in self.as_ids.rows if value != VOID]

    def pixels(self, least: int, most: int) -> int:
        return sum(row[0] for value, row in self.as_ids.rows.items() if least <= value <= most)


def mask_names(files: Files, folder: str, images: NumberedImages, image_folder: str) -> dict[int, str]:
    """Return the names of a folder's masks by frame number. Other kinds of image count only where there is no PNG."""
    names = natural_order(files.names(folder, ".png")) or image_names(files, folder)
    is_one_each = len(names) == len(images)
    if not images.numbers:
        images.align(0, len(images) if is_one_each else None)
    found = images.companions(names, IMAGE_SUFFIXES)
    is_unpaired = is_one_each and sorted(found) != images.numbers
    if is_unpaired and set(map(stem_of, names)).isdisjoint(map(stem_of, image_names(files, image_folder))):
        message = f"its masks are named unlike the frames, so they are paired in order from {names[0]}; check that"
        files.report("numbering_gaps", message, folder, severity="warning")
        return dict(zip(images.numbers, names, strict=False))
    if names and not found:
        message = f"the names of its masks, such as {names[0]}, fit no frame; name each mask like its frame"
        files.report("ambiguous_layout", message, folder)
    return found


def report_stray_pixels(files: Files, path: str) -> None:
    message = "a few stray pixels far from an object stretch its box; erase them"
    files.report("stray_pixels", message, path, severity="warning")


def report_soft_edges(files: Files, paths: list[str]) -> None:
    cause = f"{len(paths):,} masks, from this one on, have soft edges, so the object is cut at half its brightness"
    files.report("soft_edges", f"{cause}; save them in black and white", paths[0], severity="warning")


class MaskedVideo:
    """A folder of frames and a folder of masks, with all the objects of a frame in one mask."""

    def __init__(self, files: Files, image_folder: str, mask_folder: str) -> None:
        self._files, self._folder = files, mask_folder
        self._images = NumberedImages(files, image_folder, "%05d.jpg")
        self._names = mask_names(files, mask_folder, self._images, image_folder)

    def frames(self, counts_from_zero: bool = False) -> Frames:
        """Return the frames that have an image or a mask.

        With `counts_from_zero`, any lower numbers are missing frames, unless the masks are named in another way.
        """
        numbers = sorted({*self._images.numbers, *self._names})
        if counts_from_zero and all(stem_of(name) == f"{number:05d}" for number, name in self._names.items()):
            return self._images.frames(range(max(numbers, default=-1) + 1))
        return self._images.frames(numbers)

    def report_gaps(self, frames: Frames) -> None:
        """Report the frames without a mask. Call it for the splits in which every frame should have one."""
        if missing := len(frames) - len(self._names):
            message = f"{missing} of {len(frames)} frames have no mask, and so no boxes; restore the masks"
            self._files.report("missing_file", message, self._folder)

    def tracks(self, frames: Frames, categories: Mapping[int, str]) -> list[Track]:
        """Return the tracks, with a box wherever an object has pixels.

        It also gives `frames` the paths of the masks that are used.
        """
        masks = self._read(frames)
        is_white = _show_one_white_object(list(masks.values()))
        masks = self._fitting(masks if is_white else self._sharp(masks), frames)
        if is_white:
            self._report_greys(list(masks.values()))

        rows: dict[int, list[tuple[int, ...]]] = defaultdict(list)
        frames.mask_paths = [None] * len(frames)
        for position, mask in masks.items():
            frames.mask_paths[position] = mask.path
            if objects := mask.as_white if is_white else mask.as_ids:
                kept = [value for value in objects.rows if is_white or value != VOID]
                for value in kept:
                    rows[0 if is_white else value].append((position, *objects.rows[value]))
                if set(kept).intersection(objects.stretched):
                    report_stray_pixels(self._files, mask.path)
        if masks and not rows:
            message = "its masks hold only background and void; give objects the ids 1 to 254"
            self._files.report("no_objects", message, self._folder, severity="warning")
        return [track_of(value, np.array(own), categories.get(value)) for value, own in rows.items()]

    def _read(self, frames: Frames) -> dict[int, _Mask]:
        """Return the readable masks by their frames' positions."""
        masks = {}
        for position, number in enumerate(np.asarray(frames.numbers).tolist()):
            if number not in self._names:
                continue
            path = join(self._folder, self._names[number])
            try:
                ids, is_grey = decode_ids(self._files.read(path, limits.BYTES_PER_IMAGE), path)
            except UnreadableFile as error:
                self._files.report_unreadable(error)
            else:
                masks[position] = _examine(path, ids, is_grey)
        return masks

    def _sharp(self, masks: dict[int, _Mask]) -> dict[int, _Mask]:
        """Return the masks whose ids are not blended, and report the others. One certain case settles any doubt."""
        if not any(mask.blending is Blending.CERTAIN for mask in masks.values()):
            return masks
        for mask in masks.values():
            if mask.blending:
                count = len(mask.as_ids.rows)
                seen = f"it has {count} shades of grey" if mask.is_grey else "its objects have rims of other ids"
                message = f"{seen}, so it was blurred, compressed or resized smoothly, and gives no boxes; {_AS_IDS}"
                self._files.report("blended_mask", message, mask.path)
        return {position: mask for position, mask in masks.items() if not mask.blending}

    def _fitting(self, masks: dict[int, _Mask], frames: Frames) -> dict[int, _Mask]:
        """Return the masks that have their frames' sizes, and report the others."""
        sizes = FrameSizes(self._files, frames)
        return {position: mask for position, mask in masks.items() if sizes.fits(position, mask.size, mask.path)}

    def _report_greys(self, masks: list[_Mask]) -> None:
        flawed = [mask for mask in masks if mask.greys]
        if any(mask.blending for mask in flawed):
            report_soft_edges(self._files, [mask.path for mask in flawed])
            return
        for mask in flawed:
            values = ", ".join(map(str, mask.greys[:3]))
            message = f"it is black and white but for the stray value {values}, which is no object; erase it"
            self._files.report("stray_value", message, mask.path, severity="warning")


def track_of(id: int, rows: np.ndarray, category: str | None = None) -> Track:
    """Return a track from rows (n, 6) of a frame's position, the object's pixel count there and its box."""
    return Track(rows[:, 2:], rows[:, 0], id, category, obscured=rows[:, 1] <= VISIBLE_ABOVE_PIXELS)


class FrameSizes:
    """Compares masks with their frames. It gives `frames` one size each, which a mask that fits may correct."""

    def __init__(self, files: Files, frames: Frames) -> None:
        self._files, self._frames = files, frames
        frames.size = self._sizes = np.tile(np.asarray(frames.size or (0, 0)), (len(frames), 1))

    def fits(self, position: int, size: tuple[int, int], path: str) -> bool:
        """Return whether a frame may have a mask of this width and height, and report the mask if not."""
        if tuple(self._sizes[position]) != size:
            frame = Frames([self._frames.paths[position]], np.asarray(self._frames.exists)[position])
            if (own := first_size(self._files, frame)) and own != size:
                message = f"the mask is {size[0]} x {size[1]} and its frame {own[0]} x {own[1]}; bring them to one size"
                self._files.report("size_mismatch", message, path)
                return False
            self._sizes[position] = size
        return True


def _examine(path: str, ids: np.ndarray, is_grey: bool) -> _Mask:
    runs = Runs(ids)
    blended = Blending.CERTAIN if is_grey and len(runs.ids) > _MOST_GREY_IDS else blending(ids, runs)
    objects = Objects(runs)
    mask = partial(_Mask, path, ids.shape[::-1], is_grey, blended, objects)
    if not is_grey or runs.ids.max(initial=0) < LEAST_WHITE:
        return mask(None, int(runs.pixels.sum()))
    if runs.ids.tolist() == [VOID]:
        return mask(objects, 0)
    flat = ids[cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0]
    white = Objects(Runs(object_pixels(ids, 0)))
    return mask(white, int(((flat > 0) & (flat < _NEARLY_WHITE)).sum()))


def _show_one_white_object(masks: list[_Mask]) -> bool:
    """Return whether the masks are black and white, but for soft edges or specks. Otherwise their values are ids."""
    if not all(mask.is_grey for mask in masks):
        return False
    if any(mask.blending for mask in masks):
        white = sum(mask.pixels(_NEARLY_WHITE, VOID) for mask in masks)
        return white > _WHITE_PER_GREY * sum(mask.flat_greys for mask in masks)
    white, grey = (sum(mask.pixels(*values) for mask in masks) for values in ((VOID, VOID), (1, VOID - 1)))
    return white > _WHITE_PER_GREY * grey and all(mask.flat_greys <= VISIBLE_ABOVE_PIXELS for mask in masks)


def has_videos(files: Files, folder: str) -> bool:
    """Return whether the folder holds folders of images. It looks at only a few, so `detect` can call it."""
    entries = (entry for video in files.sample(folder) for entry in files.sample(join(folder, video)))
    return any(map(is_image, entries))
