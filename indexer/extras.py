"""Libraries that are installed only with one of the package's extras."""

from importlib import import_module
from types import ModuleType

from indexer.errors import FramedexError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module, or say which extra brings it. `purpose` begins that sentence, as in "Reading video files"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise FramedexError(f"{purpose} needs {module} ({error}). Run: pip install 'framedex[{extra}]'") from None
