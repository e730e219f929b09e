"""Setting captioned pictures out on one sheet."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from textwrap import wrap

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

TILE_HEIGHT = 232

_WIDTH, _LEAST_WIDTH, _GAP, _MARGIN, _LINE = 1490, 420, 6, 10, 18
_PAPER, _CARD, _INK, _FAINT_INK = (18, 19, 23), (36, 38, 45), (238, 239, 243), (165, 170, 182)
_TITLE_SIZE, _TEXT_SIZE, _LEAST_LETTER_WIDTH = 14, 12, 6


@dataclass(frozen=True)
class Tile:
    """`legend` says what each colour drawn on the image stands for."""

    image: Image.Image
    caption: str = ""
    legend: dict[str, Colour] = field(default_factory=dict)


@dataclass(frozen=True)
class Strip:
    """Tiles that belong together. A strip starts on a new line."""

    tiles: list[Tile]
    heading: str = ""


@dataclass(frozen=True)
class Card:
    """One sample, or one frame."""

    title: str
    subtitle: str
    strips: list[Strip]


def sheet(cards: Sequence[Card], notes: Iterable[str] = ()) -> Image.Image:
    """The cards in rows, above a legend and notes. `info["description"]` has all the text, uncut."""
    notes = list(dict.fromkeys(notes))
    body = _flowed([_card(card) for card in cards], _WIDTH, _MARGIN, _PAPER)
    width = max(body.width, _LEAST_WIDTH)
    tiles = [tile for card in cards for strip in card.strips for tile in strip.tiles]
    legend = {name: colour for tile in tiles for name, colour in tile.legend.items()}
    keys = [_flowed([_key(*entry) for entry in legend.items()], width, _GAP, _PAPER)] if legend else []
    lines = [_line(line, width, _PAPER) for note in notes for line in wrap(note, width // _LEAST_LETTER_WIDTH)]
    result = _framed(_stacked([body, *keys, *lines], _GAP, _PAPER), _PAPER)
    result.info["description"] = "\n".join([*map(_described, cards), *notes])
    return result


def _described(card: Card) -> str:
    lines = [text for strip in card.strips for text in (strip.heading, *(tile.caption for tile in strip.tiles))]
    return "\n  ".join(filter(None, [card.title, card.subtitle, *lines]))


def _card(card: Card) -> Image.Image:
    rows = [_flowed([_tile(tile) for tile in strip.tiles], _WIDTH - 2 * _MARGIN, _GAP, _CARD) for strip in card.strips]
    width = max(row.width for row in rows)
    parts = [_line(card.title, width, _CARD, _INK, _TITLE_SIZE)]
    if card.subtitle:
        parts.append(_line(card.subtitle, width, _CARD))
    for strip, row in zip(card.strips, rows, strict=True):
        parts += [_line(strip.heading, width, _CARD, _INK), row] if strip.heading else [row]
    return _framed(_stacked(parts, 2, _CARD), _CARD)


def _tile(tile: Tile) -> Image.Image:
    return (
        _stacked([tile.image, _line(tile.caption, tile.image.width, _CARD)], 1, _CARD) if tile.caption else tile.image
    )


def _key(name: str, colour: Colour) -> Image.Image:
    key = Image.new("RGB", (round(font(_TEXT_SIZE).getlength(name)) + 2 * _LINE, _LINE), _PAPER)
    key.paste(_line(name, key.width, _PAPER), (_LINE, 0))
    key.paste(colour, (0, 3, 12, 15))
    return key


def _line(text: str, width: int, paper: Colour, ink: Colour = _FAINT_INK, size: int = _TEXT_SIZE) -> Image.Image:
    line = Image.new("RGB", (width, _LINE), paper)
    ImageDraw.Draw(line).text((0, 1), _fitted(text, width, size), ink, font(size))
    return line


def _fitted(text: str, width: int, size: int) -> str:
    """Spells out what the font lacks, and cuts from the middle, since names tend to differ at their ends."""
    whole = text = re.sub("[^ -~]", lambda found: ascii(found[0])[1:-1], text)
    kept = min(len(whole), width // 2)
    while kept and font(size).getlength(text[:width]) > width:
        kept -= 1
        text = f"{whole[: kept // 2]}..{whole[len(whole) - (kept + 1) // 2 :]}"
    return text


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _flowed(images: Sequence[Image.Image], width: int, gap: int, paper: Colour) -> Image.Image:
    """Left to right, and on to a new row at `width`."""
    places, x, y, right, bottom = [], 0, 0, 1, 1
    for image in images:
        if x and x + image.width > width:
            x, y = 0, bottom + gap
        places.append((x, y))
        right, bottom = max(right, x + image.width), max(bottom, y + image.height)
        x += image.width + gap
    result = Image.new("RGB", (right, bottom), paper)
    for image, place in zip(images, places, strict=True):
        result.paste(image, place)
    return result


def _stacked(images: Sequence[Image.Image], gap: int, paper: Colour) -> Image.Image:
    return _flowed(images, 0, gap, paper)


def _framed(image: Image.Image, paper: Colour) -> Image.Image:
    result = Image.new("RGB", (image.width + 2 * _MARGIN, image.height + 2 * _MARGIN), paper)
    result.paste(image, (_MARGIN, _MARGIN))
    return result
