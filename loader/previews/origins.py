"""What only the loader knows about a batch: where each sample came from."""

from dataclasses import dataclass

from loader.record import Record


@dataclass(frozen=True)
class Place:
    """One frame of a sample. `frame` is its position in the sequence, as in the tables."""

    dataset: str
    sequence: str
    track: int | None
    frame: int


@dataclass(frozen=True)
class Origin:
    """`places` are by role and slot, the references first. Padding has none."""

    is_replacement: bool
    places: dict[tuple[str, int], Place]

    @property
    def first(self) -> Place:
        return next(iter(self.places.values()))


def origins_of(records: list[Record]) -> list[Origin]:
    return [_origin(record[at : at + 1]) for record in records for at in range(len(record))]


def _origin(single: Record) -> Origin:
    frames = single.describe().select("role", "slot", *Place.__annotations__)
    places = {(role, slot): Place(*place) for role, slot, *place in frames.iter_rows()}
    return Origin(single.draws.attempt > 0, places)
