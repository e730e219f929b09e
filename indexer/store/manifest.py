"""`manifest.json`: the format version, and where each dataset came from."""

import json
import logging
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from indexer.errors import FramedexError
from indexer.schema import DATASET_NAME, FORMAT_VERSION
from indexer.store.checksums import DamagedIndex, damaged, expected_files, fault_of, seal
from indexer.store.layout import MANIFEST, SPARE_MANIFEST

_log = logging.getLogger("framedex")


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


def write_manifest(draft: Path, datasets: dict[str, Dataset]) -> None:
    """Finish a draft with its manifest and its checksums. The manifest is written twice, since nothing can mend it."""
    seal(draft)  # Once a file is listed, it would count as having lost its checksums.
    content = {
        "format_version": FORMAT_VERSION,
        "datasets": {name: asdict(datasets[name]) for name in sorted(datasets)},
        "files": [str(path.relative_to(draft)) for path in expected_files(draft)],
    }
    for name in (MANIFEST, SPARE_MANIFEST):
        (draft / name).write_text(json.dumps(content, indent=2) + "\n")
    seal(draft)


def read_manifest(generation: Path, name: str = MANIFEST) -> dict[str, Dataset]:
    path = generation / name
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            otherwise = f" If no newer one wrote it, copy {SPARE_MANIFEST} over it." * bool(fault_of(generation, path))
            raise FramedexError(
                f"{path}: the index has format version {content['format_version']}, but this framedex reads "
                f"up to version {FORMAT_VERSION}. Upgrade framedex.{otherwise}"
            )
        datasets = {dataset: Dataset(**entry) for dataset, entry in content["datasets"].items()}
        # A name becomes part of paths, which must not lead outside the index.
        if unsafe := [dataset for dataset in datasets if not re.fullmatch(DATASET_NAME, dataset)]:
            fault = f"names a dataset {unsafe[0]!r}, which is no possible name"
        elif not (fault := fault_of(generation, path) or ""):
            return datasets
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    except ValueError as error:
        fault = f"is not valid JSON ({error})"
    except (KeyError, TypeError, AttributeError):
        fault = "lacks the keys and values of a manifest"
    if name == MANIFEST and not fault_of(generation, generation / SPARE_MANIFEST):
        raise damaged(generation, path, fault)
    raise FramedexError(f"{path}: the manifest {fault}. Restore it from a copy, or build into a new folder.")


def read_manifest_or_spare(generation: Path) -> dict[str, Dataset]:
    """Read the manifest for a command that is about to write it again."""
    try:
        return read_manifest(generation)
    except DamagedIndex:
        _log.warning("%s is damaged, and its spare copy is used.", generation / MANIFEST)
        return read_manifest(generation, SPARE_MANIFEST)
