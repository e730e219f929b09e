"""The sampler of single annotated images, for recipes that take every object of one."""

from dataclasses import dataclass

import numpy as np

from indexer.schema import Slot
from loader.arguments import check_flag, check_whole, warn
from loader.choose.catalog import Catalog
from loader.choose.chances import frame_chances
from loader.choose.frames import EligibleFrames
from loader.choose.masked import require_masks
from loader.choose.passes import GroupedPasses, MixedPasses, OnePass, Passes, shuffled_passes
from loader.choose.sampler import Sampler
from loader.choose.visible import object_counts
from loader.draws import Draws
from loader.record import Record

_ASPECT_EDGES = 2 ** (np.arange(-3, 4) / 3)


@dataclass(kw_only=True)
class AnnotatedImages(Sampler):
    """Goes through the annotated stills and video frames. Each is one sample, with the frame as its target.

    Attributes:
        shuffle: Make shuffled passes, and not one in order.
        keep_empty: Also take the images that have no object, or only crowds. `where` then leaves an image out only if
            its columns of `frames` and `sequences` rule out every box.
        masked: Leave out the images in which an object has no mask, with a warning that counts them.
        aspect_block: Each block of this many sample numbers has images of one of eight aspect groups, and so has a
            batch whose size divides it. In each pass, up to seven blocks join neighbouring groups, and one that the
            pass does not fill is mixed. 1 turns this off.
    """

    shuffle: bool = True
    keep_empty: bool = False
    masked: bool = False
    aspect_block: int = 16

    def __post_init__(self) -> None:
        check_flag(shuffle=self.shuffle, keep_empty=self.keep_empty, masked=self.masked)
        check_whole(1, aspect_block=self.aspect_block)

    def prepare(self, catalog: Catalog) -> None:
        self._catalog, eligible = catalog, EligibleFrames(catalog)
        present = catalog.drawable(Slot.PRESENT)
        eligible.require_annotated(object_counts(catalog, present) > 0, needs_object=not self.keep_empty)
        if self.masked:
            require_masks(eligible, catalog, present)
        kept = eligible.flags()
        _warn_of_single_objects(catalog)
        catalog.chosen_frames += np.packbits(kept).tobytes()
        rows = np.flatnonzero(kept)
        self._passes, self.length = self._shuffled(rows) if self.shuffle else OnePass(rows), len(rows)

    def _shuffled(self, rows: np.ndarray) -> Passes | MixedPasses | GroupedPasses:
        catalog = self._catalog
        dataset = catalog.sequences.dataset[catalog.sequences.owning(rows)]
        passes = shuffled_passes(rows, dataset, catalog.weights, frame_chances(catalog, rows))
        if self.aspect_block == 1:
            return passes
        # `check` fills in the sizes that a format does not state, and that must not change the order of a run.
        has_size = np.array([facts.sized_frames != "none" for facts in catalog.facts])[dataset]
        heights, widths = catalog.frame_sizes(rows[has_size]).clip(1).T
        groups = np.zeros(len(catalog.frames.table), np.uint8)
        groups[rows[has_size]] = np.searchsorted(_ASPECT_EDGES, widths / heights, side="right")
        return GroupedPasses(passes, groups, self.aspect_block)

    def __call__(self, draws: Draws) -> Record:
        return Record.of_rows(self._catalog, self._passes.draw(draws)[:, None])


def _warn_of_single_objects(catalog: Catalog) -> None:
    """A tracking dataset boxes one object in each video, and a detector would learn its other ones as background."""
    sequences, selection = catalog.sequences, catalog.selection
    if selection.training and selection.choice.datasets is None and len(catalog.datasets) > 1:
        is_single = sequences.is_video & (sequences.track_stop - sequences.track_start <= 1)
        names = [name for at, name in enumerate(catalog.datasets) if is_single[sequences.dataset == at].all()]
        if names:
            warn(
                f"Each video of {', '.join(names)} has one labelled object, so any others count as background. "
                "Name the datasets to train on with datasets=."
            )
