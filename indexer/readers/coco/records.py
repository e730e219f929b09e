"""A video or a still as its file lists it, with the annotations not yet parsed."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Image:
    path: str
    size: tuple[int, int]  # width, height; 0 where unknown
    annotated: bool
    number: int = 0
    exists: bool = False
    annotations: list[str] = field(default_factory=list)  # as JSON, which takes a fifth of the room of objects


@dataclass(slots=True)
class Clip:
    name: str
    images: list[Image]
    is_video: bool
    split: str | None = None
    lists: list[str] = field(default_factory=list)
