"""`manifest.json`: the format version, and where each dataset came from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from indexer.errors import FramedexError
from indexer.schema import FORMAT_VERSION

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Dataset:
    """One dataset's entry in the manifest.

    `fingerprint` is a hash of the annotation files that were read, and `digest` of the values that they gave.

    `built_with` is framedex's version. `attachments` maps a table to the file outside the dataset that filled it.
    """

    format: str
    root: str
    options: dict[str, Any]
    fingerprint: str
    digest: str
    built_with: str
    attachments: dict[str, str] = field(default_factory=dict)


def write_manifest(generation: Path, datasets: dict[str, Dataset]) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "datasets": {name: asdict(datasets[name]) for name in sorted(datasets)},
    }
    (generation / MANIFEST).write_text(json.dumps(content, indent=2) + "\n")


def format_version(generation: Path) -> int:
    """Call it only after `read_manifest`, which explains a damaged file."""
    return json.loads((generation / MANIFEST).read_bytes())["format_version"]


def read_manifest(generation: Path) -> dict[str, Dataset]:
    path = generation / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise FramedexError(
                f"{path}: the index has format version {content['format_version']}, but this framedex reads "
                f"up to version {FORMAT_VERSION}. Upgrade framedex."
            )
        return {name: Dataset(**entry) for name, entry in content["datasets"].items()}
    except OSError as error:
        cause = error.strerror
    except ValueError as error:
        cause = f"it is not valid JSON: {error}"
    except (KeyError, TypeError, AttributeError):
        cause = "it lacks the keys and values of a manifest"
    raise FramedexError(
        f"{path}: the manifest cannot be read ({cause}). Restore it from a copy, or build into a new folder."
    )
