"""Saving a contact sheet, signed so that a later one may replace it."""

from pathlib import Path

from PIL import ExifTags, Image

from indexer import FramedexError, Index
from indexer.outputs import DRAWN, replacing


def save_picture(sheet: Image.Image, out: Path, index: Index, force: bool = False) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = DRAWN
    with replacing(out, index, force) as file:
        try:
            sheet.save(file, Image.registered_extensions()[out.suffix.lower()], exif=exif)
        except (OSError, ValueError) as error:
            raise FramedexError(
                f"{out} cannot be written: {error}. Choose another --out, or a lower --count."
            ) from None
