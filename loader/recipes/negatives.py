"""The options that say where hard negatives may come from."""

from collections.abc import Sequence

from loader.arguments import check_whole
from loader.samplers.hard_examples import NegativeRule


def negative_rule(
    nearest_tracks: int, exclude_own_dataset: bool | Sequence[str], exclude_own_video: bool
) -> NegativeRule:
    check_whole(1, nearest_tracks=nearest_tracks)
    named = [exclude_own_dataset] if isinstance(exclude_own_dataset, str) else exclude_own_dataset
    return NegativeRule(nearest_tracks, named if isinstance(named, bool) else tuple(named), exclude_own_video)
