"""The options that say where hard negatives may come from."""

from collections.abc import Sequence

from loader.arguments import as_names, check_whole
from loader.samplers.hard_examples import NegativeRule


def negative_rule(
    nearest_tracks: int, exclude_own_dataset: bool | Sequence[str], exclude_own_video: bool
) -> NegativeRule:
    check_whole(1, nearest_tracks=nearest_tracks)
    datasets = exclude_own_dataset if isinstance(exclude_own_dataset, bool) else as_names(exclude_own_dataset)
    return NegativeRule(nearest_tracks, datasets, exclude_own_video)
