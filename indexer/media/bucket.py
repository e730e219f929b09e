"""Reading, listing and writing objects by their addresses. It is safe in any thread or fork.

Only a missing or oversized object raises `UnreadableFile`. Refused credentials and a server that fails say nothing
about the object, so they are plain `FramedexError`s, which no loader skips and no check records.
"""

import errno
import time
from pathlib import Path
from typing import Any, NamedTuple

from indexer.addresses import bucket_and_key
from indexer.errors import FramedexError, UnreadableFile
from indexer.extras import import_extra
from indexer.media.bucket_client import Failure, request
from indexer.media.effort import effort

_PAST_THE_END = 416
_SMALLEST_PART_BYTES, _MOST_PARTS = 5 * 2**20, 9000  # S3 takes at most 10,000 parts.
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
_REASONS = {
    "NoSuchBucket": "there is no such bucket. Check its name, and the endpoint",
    "ContainerNotFound": "there is no such container. Check its name, and the account",
    "NoCredentials": "no credentials were found. Set {credentials}",
    "NoAnswer": "the server does not answer, even after retries. Check the network and the endpoint, and try again",
    "WrongRegion": "the bucket is in another region. Set AWS_REGION to it",
    "PlainHttp": "the endpoint is not HTTPS. If that is meant, set AWS_ALLOW_HTTP=true",
    "RelayEnded": "the process that makes this worker's requests has ended. Start the loader again",
}


class Stored(NamedTuple):
    """An object's size, and a text that changes if its content does."""

    size: int
    tag: str


def read(address: str, *, limit: int, span: tuple[int, int] | None = None) -> bytes:
    """Do for an object what `read_file` does for a file, in one request."""
    start, found = time.perf_counter(), b""
    if span is None:
        found = _ask("get", address, limit=limit)
    elif 0 < span[1] <= limit:
        found = _ask("get_range", address, start=span[0], length=span[1])
    if (length := span[1] if span else found if isinstance(found, int) else 0) > limit:
        raise UnreadableFile(address, "over_limit", f"{length:,} bytes is past the limit of {limit:,}")
    effort.reading_s += time.perf_counter() - start
    effort.bytes_read += len(found)
    return found


def status(address: str) -> tuple[int, int]:
    """Return an object's size and its modification time in nanoseconds. A missing one raises as in `os.stat`."""
    try:
        if bucket_and_key(address)[1]:
            found = _ask("head", address)
            return found["size"], int(found["last_modified"].timestamp() * 1000) * 10**6
    except UnreadableFile:
        pass
    raise FileNotFoundError(errno.ENOENT, "No such object", address)


def listing(folder: str) -> dict[str, bool]:
    """Return each name in a folder, and whether it is a folder. A missing folder is empty."""
    return _ask("list_folder", folder)


def objects_under(folder: str) -> dict[str, Stored]:
    """Return every object at any depth, by its path in the folder."""
    start = len(f"{bucket_and_key(folder)[1]}/".lstrip("/"))
    return {each["path"][start:]: Stored(each["size"], each["e_tag"] or "") for each in _ask("list_all", folder)}


def is_empty(folder: str) -> bool:
    return not _ask("list_first", folder)


def write(address: str, content: Path | bytes) -> None:
    """Store an object. It appears whole or not at all."""
    size = content.stat().st_size if isinstance(content, Path) else len(content)
    _ask("put", address, file=content, chunk_size=max(size // _MOST_PARTS, _SMALLEST_PART_BYTES), max_concurrency=4)


def _ask(operation: str, address: str, **arguments: Any) -> Any:
    import_extra("obstore", "cloud", "Using a bucket")
    bucket, key = bucket_and_key(address)
    result = request(bucket, operation, key, **arguments)
    if not isinstance(result, Failure):
        return result
    if result.status == _PAST_THE_END:
        return b""
    if operation in ("get", "get_range", "head") and result.cause not in _REASONS and result.status == 404:
        raise UnreadableFile(address, "missing_file", "the bucket has no such object; upload it")
    credentials = _CREDENTIALS[address[:2]]
    raise FramedexError(f"{address}: {_reason(result).format(credentials=credentials)}.")


def _reason(failure: Failure) -> str:
    if failure.cause in _REASONS:
        return _REASONS[failure.cause]
    said = f"{failure.status or ''} {failure.cause}".strip()
    if failure.status in (401, 403) or failure.cause in ("ExpiredToken", "InvalidToken"):
        return f"the server refuses these credentials ({said}). Check {{credentials}}, and what they are allowed to do"
    if failure.status == 429 or failure.status >= 500:
        return f"the server keeps failing ({said}). Try again later"
    return f"the request failed ({said}). Check the address, and the region, endpoint and account in the environment"
