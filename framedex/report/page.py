"""Putting the page together."""

import hashlib
import re
from base64 import b64encode
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from framedex.report.charts import Chart, dataset_charts
from framedex.report.duplicates import duplicates_of
from framedex.report.thumbnails import Gallery, as_jpeg, gallery_of
from framedex.terminal import counted, printable
from indexer import Index, summary
from indexer.outputs import replacing

if TYPE_CHECKING:
    from framedex.report.sampling import Sampling

_FOLDERS_OF_ABSOLUTE_PATH = re.compile(r"(?<![^\s'\"`(=:])/(?:[^/\s]+/)+")


@dataclass(frozen=True)
class _Dataset:
    name: str
    counts: summary.DatasetCounts
    charts: list[Chart]
    gallery: Gallery
    problems: list[summary.ProblemKind]


def write_page(path: Path, index: Index, datasets: list[str], sampling: "Sampling | None", force: bool) -> None:
    style = (files(__package__) / "templates/page.css").read_text("utf-8")
    described = [_describe(index, name) for name in datasets]
    page = _template(index).render(
        index=index,
        datasets=described,
        totals={dataset.name: dataset.counts.total for dataset in described},
        duplicates=duplicates_of(index, datasets),
        sampling=sampling,
        style=Markup(style),
        style_digest=hashlib.sha256(style.encode()).digest(),
    )
    with replacing(path, index, force) as file:
        file.write(page.encode())


def _describe(index: Index, name: str) -> _Dataset:
    counts, problems = summary.counts(index, name), summary.problem_kinds(index, [name])
    return _Dataset(name, counts, dataset_charts(index, name), gallery_of(index, name), problems)


def _template(index: Index) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("framedex.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=partial(_for_sending, sorted({index.path, *index.roots.values()}, reverse=True)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: Markup(b64encode(data).decode()),
        "counted": counted,
        "jpeg": as_jpeg,
        "number": "{:,}".format,
        "percent": _percent,
    }
    return environment.get_template("page.html")


def _for_sending(folders: list[Path], value: object) -> object:
    """Return text with its control characters spelled out, and without the absolute paths of this machine."""
    if isinstance(value, Markup):
        return value
    text = str(value)
    for folder in folders:  # These may hold spaces, which end any other path.
        text = text.replace(str(folder), folder.name)
    return printable(_FOLDERS_OF_ABSOLUTE_PATH.sub("", text), keep="\n")


def _percent(share: float) -> str:
    """Never rounds a few to none, or most to all."""
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
