"""`framedex client`."""

from pathlib import Path
from typing import Annotated

import typer

from framedex.terminal import show

_NAME = "framedex_client.py"


def client(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where your training script is.")]) -> None:
    """Write framedex_client.py, which gets batches into an environment with only Python 3.7 and NumPy."""
    from importlib.metadata import version
    from importlib.resources import files

    from indexer import FramedexError
    from indexer.outputs import EXPORTED, is_own_output

    out, source = folder / _NAME, (files("framedex.client") / _NAME).read_text()
    source = source.replace('VERSION = "unknown"', f'VERSION = "{version("framedex")}"')
    try:
        if out.exists() and not (out.is_file() and is_own_output(out)):
            raise FramedexError(f"{out} exists, and framedex did not write it. Move it, or give another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        out.write_text(f"# {EXPORTED}. `framedex client` replaces this file, with any edits.\n{source}")
    except OSError as error:
        raise FramedexError(f"{out}: it cannot be written ({error}). Give another folder.") from None
    show(f"Wrote {out}")
