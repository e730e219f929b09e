"""KeepTrack's stored search areas, as square crops."""

from dataclasses import dataclass

import numpy as np

from _framedex import Affine, Frame, Window, Windows
from loader.batching import Values
from loader.plan import Plan
from loader.samplers.candidates import STATES
from loader.views.group import Group


@dataclass(frozen=True)
class SearchAreas:
    """`size` is the crop's side in pixels."""

    size: int
    exact: bool = False

    def __call__(self, group: Group) -> Values:
        order, plan = group.order, group.order.plan
        samples = zip(group.open_frames(), plan.extras["search_areas"].tolist(), strict=True)
        windows = Windows([list(map(self._window, frames, areas)) for frames, areas in samples])
        return {
            **{name: values.copy() for name, values in plan.extras.items()},
            "state": [STATES[state] for state in plan.extras["state"].tolist()],
            "supervision": ["self_sup" if first == second else "partial_sup" for first, second in plan.frame.tolist()],
            "dataset": list(order.datasets),
            "sequence": group.catalog.sequences.name.take(plan.sequence[:, 0]).to_pylist(),
            "frames": plan.frame.astype(np.int64),
            "frame_boxes": order.boxes.copy(),
            **group.named(
                images=group.images(windows, [(self.size, self.size)] * 2, self.exact),
                boxes=group.split(windows.moved(order.boxes)),
            ),
        }

    def pixels(self, plan: Plan) -> int:
        return 2 * self.size**2

    def _window(self, frame: Frame, area: list[float]) -> Window:
        return Window(frame, Affine.onto_square(area, self.size), self.size, self.size, zeros_outside=True)
