"""STARK's frames: a first reference and a target anywhere in the track, and further references beside the target."""

import numpy as np

from loader.choose.visible import VisibleFrames
from loader.draws import Draws

_TRIES = 16


def trident(
    draws: Draws,
    track: np.ndarray,
    visible: VisibleFrames,
    usable: VisibleFrames,
    gaps: np.ndarray,
    num_frames: np.ndarray | None,
) -> list[np.ndarray]:
    """Return the first reference (n,), a `usable` reference within each of the `gaps` (n, G), and the target (n,).

    The further references lie on the first one's side of the target, and a pair without any there is drawn again.
    Given the videos' `num_frames`, a pair is kept only as often as blind draws from those ranges would all be usable.
    """
    pairs = visible.pick(draws, "trident", track, visible.every(track), 2 * _TRIES).reshape(-1, _TRIES, 2)
    pairs[:, -1] = np.sort(pairs[:, -1])[:, ::-1]  # The last try cannot fail, since its ranges hold the target itself.
    first, target = pairs[..., :1], pairs[..., 1:]
    start = np.where(first >= target, target, target - gaps)
    found = usable.between(track[:, None, None], start, start + gaps).size
    is_possible = is_kept = (found > 0).all(axis=-1)
    if num_frames is not None:
        frames = np.minimum(start + gaps, num_frames[:, None, None]) - start.clip(0)
        is_kept = draws.uniform("trident kept", _TRIES) < (found / frames).prod(axis=-1)
    # In a track with few boxes no try may be kept, and then the first possible one serves.
    chosen = np.arange(len(track)), (is_possible.astype(int) + is_kept).argmax(axis=1)
    ranks = usable.between(track[:, None], start[chosen], start[chosen] + gaps)
    further = usable.frame(track[:, None], ranks.low + draws.below("references", ranks.size, len(gaps)))
    return [first[chosen][:, 0], further, target[chosen][:, 0]]
