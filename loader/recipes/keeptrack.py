"""KeepTrack (Mayer et al., 2021)."""

from collections.abc import Iterable, Mapping
from functools import partial
from types import MappingProxyType

from indexer.schema import FRAME_STATES, SUBSEQ_STATES
from loader.arguments import as_names, check_share, check_weights, check_whole
from loader.recipes.recipe import Recipe, named
from loader.samplers.candidates import CandidateFrames, Mode
from loader.targets.steps import Normalize
from loader.views.candidates import SearchAreas

States = Mapping[str, float] | Iterable[str] | str | None


@named
def keeptrack(
    *,
    p_self_sup: float = 0.5,
    frame_states: States = MappingProxyType({"H": 1.0, "K": 0.5, "J": 0.5}),
    subseq_states: States = MappingProxyType({"HH": 1.0, "HK": 0.1, "HG": 0.1}),
    size: int = 352,
    max_candidates: int | None = None,
    exact: bool = False,
    normalize: bool = True,
) -> Recipe:
    """Stored search areas of `size` pixels with their candidates: of one frame, or of a frame and the next.

    States are weights by name. Names alone, or None for all, count by their numbers of frames. Candidates are
    padded or cut to the `max_candidates` best, by default to the most that any frame has. `exact` never
    decodes at reduced scale.
    """
    check_share(p_self_sup=p_self_sup)
    check_whole(1, size=size, max_candidates=1 if max_candidates is None else max_candidates)
    modes = [
        Mode(p_self_sup, _weights("frame_states", frame_states, FRAME_STATES)),
        Mode(1 - p_self_sup, _weights("subseq_states", subseq_states, SUBSEQ_STATES)),
    ]
    sampler = partial(CandidateFrames, modes=[mode for mode in modes if mode.share], max_candidates=max_candidates)
    return Recipe(sampler, SearchAreas(size, exact), (Normalize(),) * normalize)


def _weights(option: str, states: States, known: tuple[str, ...]) -> Mapping[str, float | None]:
    """In the order of `known`, so that the samples do not depend on how the states were written."""
    names = known if states is None else as_names(states)
    if not names or not set(names) <= set(known):
        raise ValueError(f"{option} must name some of {', '.join(known)}, got {states!r}")
    if not isinstance(states, Mapping):
        return {state: None for state in known if state in names}
    check_weights(option, states)
    return {state: states[state] for state in known if states.get(state)}
