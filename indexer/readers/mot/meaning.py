"""What the numbers after the box mean, which depends on who wrote the file."""

import re

import numpy as np

from indexer.readers.mot.rows import BOX, CLASS, FLAG, FRAME, ID, Rows
from indexer.records import Track, corners

_VISIBILITY, _TENTH = 8, 9
_CLASSES = (
    *("pedestrian", "person on vehicle", "car", "bicycle", "motorbike", "non-motorised vehicle", "static person"),
    *("distractor", "occluder", "occluder on the ground", "full occluder", "reflection", "crowd"),
)
_CROWD = 13
# MOTChallenge's own sequences, whose files hold only pedestrians where they give no class.
_OF_PEDESTRIANS = re.compile(
    r"TUD-(Stadtmitte|Campus|Crossing)|PETS09-S2L[12]|ETH-(Bahnhof|Sunnyday|Pedcross2|Jelmoli|Linthescher|Crossing)"
    r"|ADL-Rundle-[1368]|KITTI-1[3679]|Venice-[12]|AVG-TownCentre|MOT(16|17|20)-[0-9]{2}",
    re.IGNORECASE,
)
# DanceTrack and SportsMOT, by their sequences' names. They fill the class and the visibility with 1.
_ONLY_CLASS = {re.compile(r"dancetrack[0-9]+", re.IGNORECASE): "dancer", re.compile(r"v_[\w-]{11}_c[0-9]+"): "player"}


def tracks_of(rows: Rows, sequence: str, labels: list[str] | None) -> list[Track]:
    """Return a sequence's tracks. `labels` are the lines of the `labels.txt` that CVAT writes, if there is one."""
    values, names, default = rows.values.copy(), _CLASSES if labels is None else labels, None
    # In MOT15's ten columns, the last three are a position in the world.
    values[~np.isnan(values[:, _TENTH]), CLASS if labels is None else _VISIBILITY :] = np.nan
    visibility = values[:, _VISIBILITY]
    visibility[visibility < 0] = np.nan
    if labels is None:
        only = next((name for pattern, name in _ONLY_CLASS.items() if pattern.fullmatch(sequence)), None)
        if only and (np.nan_to_num(values[:, CLASS:], nan=1) == 1).all():
            values[:, CLASS:] = np.nan
        default = only or ("pedestrian" if _OF_PEDESTRIANS.fullmatch(sequence) else None)
    # CVAT writes 0 for a shape that is marked as occluded, however little is hidden, unless it has a measure.
    marks_occlusion = labels is not None and np.isin(np.nan_to_num(visibility), (0, 1)).all()
    categories = {number: name for number, name in enumerate(names, 1) if name}

    def track(own: np.ndarray) -> Track:
        kind, ratios = own[0, CLASS], own[:, _VISIBILITY]
        return Track(
            corners(own[:, BOX]),
            own[:, FRAME].astype(np.int64) - 1,
            int(own[0, ID]),
            categories.get(kind, f"class {kind:g}" if kind > 0 else default),
            absent=own[:, FLAG] == 0,
            is_crowd=(own[:, CLASS] == _CROWD) & (categories.get(_CROWD) == "crowd"),
            **({"occluded": 1 - ratios} if marks_occlusion else {"obscured": ratios == 0, "visible_ratio": ratios}),
        )

    return list(map(track, Rows(values).by_track()))
