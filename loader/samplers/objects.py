"""Which objects a sample of several shows, and which one each frame's window follows."""

import numpy as np

from loader.draws import Draws, hashed
from loader.plan import NONE


def choose_objects(
    draws: Draws, row: np.ndarray, track: np.ndarray, visible: np.ndarray, references: int, max_objects: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The followed tracks (n, K), the objects (n, M) and where those are visible (n, K, M).

    The input lists objects: each one's sample `row` (rising), its `track`, and the frames where it is `visible`.
    """
    starts, frames = np.searchsorted(row, np.arange(len(draws))), visible.shape[1]
    in_references = np.count_nonzero(visible[:, :references], axis=1) > 0
    lots = hashed(draws.bits("followed", frames)[row], track[:, None])
    can_follow = visible & in_references[:, None]
    followed = np.stack([np.lexsort((lots[:, k], ~can_follow[:, k], row))[starts] for k in range(frames)], axis=1)

    is_followed = np.zeros(len(row), bool)
    is_followed[followed] = True
    by_claim = np.lexsort((hashed(draws.bits("kept")[row], track), ~in_references, ~is_followed, row))
    place = np.arange(len(row)) - starts[row]
    fits = place < max_objects
    kept, row, place = by_claim[fits], row[fits], place[fits]
    kept = kept[np.lexsort((track[kept], ~in_references[kept], row))]

    objects = np.full((len(draws), max_objects), NONE)
    object_visible = np.zeros((len(draws), frames, max_objects), bool)
    objects[row, place], object_visible[row, :, place] = track[kept], visible[kept]
    return track[followed], objects, object_visible
