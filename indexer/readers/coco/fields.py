"""Values from a JSON record. One of the wrong kind raises one of `RECORD_FAULTS`."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from indexer.files import Files
from indexer.parsing.documents import RECORD_FAULTS, cause_of

_REPORTED_RECORDS = 10
_SHOWN_AROUND_FAULT = 30  # characters

_decode = json.JSONDecoder().raw_decode


def whole(value: Any, bits: int = 63) -> int:
    number = int(value)
    if number.bit_length() > bits or (isinstance(value, float) and number != value):
        raise ValueError(f"{value!r:.30} is not a whole number below 2^{bits}")
    return number


def first(record: dict[str, Any], *keys: str) -> Any:
    """Return the value under whichever of the keys the dialect uses."""
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return record[keys[0]]


def parsed(files: Files, path: str, annotations: Iterable[str]) -> Iterator[Any]:
    """Yield the record that each text holds. One that is not valid JSON is reported."""
    for text in annotations:
        try:
            yield _decode(text)[0]
        except ValueError as error:
            at, cause = getattr(error, "pos", 0), getattr(error, "msg", "a number has thousands of digits")
            near = text[max(at - _SHOWN_AROUND_FAULT, 0) : at + _SHOWN_AROUND_FAULT]
            fault = f"an annotation is left out, as it is not valid JSON near {near!a} ({cause})"
            files.report("damaged_file", f"{fault}; correct it or fetch the file again", path)


def take_each(files: Files, path: str, section: str, records: Iterable[Any], take: Callable[[Any], None]) -> None:
    """Call `take` on each record, skipping faulty ones. The first few of those are reported, then a count."""
    faulty = 0
    for record in records:
        try:
            take(record)
        except RECORD_FAULTS as error:
            faulty += 1
            if faulty <= _REPORTED_RECORDS:
                label = f"with id {record.get('id')!a:.30}" if isinstance(record, dict) else f"{record!a:.30}"
                cause = cause_of(error)
                files.report("bad_record", f"the record {label} in {section} is left out: {cause}; correct it", path)
    if faulty > _REPORTED_RECORDS:
        files.report("bad_record", f"{faulty - _REPORTED_RECORDS:,} more records in {section} are left out", path)
