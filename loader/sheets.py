"""Contact sheets of what a batch holds."""

import torch
from PIL import Image, ImageDraw

from loader.batching import Batch
from loader.targets.anchor_grid import AnchorGrid

_TILE_WIDTH, _GAP = 420, 6
_BOX, _ANCHOR, _PAPER = (60, 255, 90), (255, 200, 0), (24, 24, 28)


def pair_sheet(batch: Batch, grid: AnchorGrid) -> Image.Image:
    """A column per sample: the reference above the target, with boxes in green and foreground anchors in yellow."""
    columns = [
        [_tile(batch, "reference", row, []), _tile(batch, "target", row, _foreground(batch, row, grid))]
        for row in range(len(batch["sample"]))
    ]
    pitch = max(tile.height for column in columns for tile in column) + _GAP
    sheet = Image.new("RGB", (len(columns) * (_TILE_WIDTH + _GAP) + _GAP, 2 * pitch + _GAP), _PAPER)
    for x, column in enumerate(columns):
        for y, tile in enumerate(column):
            sheet.paste(tile, (_GAP + x * (_TILE_WIDTH + _GAP), _GAP + y * pitch))
    return sheet


def negatives_sheet(batch: Batch) -> Image.Image:
    """A row per sample: one of its own crops, then its hard negatives."""
    crops = torch.cat([batch["hard_positive_images"][:, :1], batch["hard_negative_images"]], dim=1)
    framed = torch.nn.functional.pad(crops, (_GAP // 2,) * 4, value=_PAPER[0])
    return Image.fromarray(framed.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1).cpu().numpy())


def _tile(batch: Batch, role: str, row: int, anchors: list[list[float]]) -> Image.Image:
    height, width = batch[f"{role}_sizes"][row, 0].tolist()
    pixels = batch[f"{role}_images"][row, 0, :, :height, :width].movedim(0, 2).cpu().numpy()
    scale = _TILE_WIDTH / width
    tile = Image.fromarray(pixels).resize((_TILE_WIDTH, round(height * scale)))
    draw = ImageDraw.Draw(tile)
    for anchor in anchors:
        draw.rectangle([value * scale for value in anchor], outline=_ANCHOR)
    draw.rectangle((batch[f"{role}_boxes"][row, 0] * scale).tolist(), outline=_BOX, width=2)
    return tile


def _foreground(batch: Batch, row: int, grid: AnchorGrid) -> list[list[float]]:
    index = []
    for level, labels in zip(grid.levels, batch["anchor_labels"], strict=True):
        y, x, anchor = torch.nonzero(labels[row] == 1, as_tuple=True)
        index.append(level.start + (y * level.cells + x) * len(level.shapes) + anchor)
    return grid.boxes(torch.cat(index)).tolist()
