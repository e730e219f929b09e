"""Libraries that are installed only with one of the package's extras."""

from importlib import import_module
from types import ModuleType

from indexer.errors import FramedexError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module, or say which extra brings it. `purpose` begins that sentence, as in "Reading video files"."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f"Install its library with: pip install {module.partition('.')[0]}"
        raise FramedexError(f"{purpose} needs the extra framedex[{extra}] ({error}). {remedy}") from None
