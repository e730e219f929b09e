"""Addresses in a bucket, such as `s3://bucket/folder`, which can stand where a path does."""

import posixpath
import re
from pathlib import Path, PosixPath
from typing import Self

from indexer.errors import FramedexError

SCHEMES = ("s3://", "gs://", "az://")

# These are patterns for Polars too. The first matches a path that no root is put before.
ABSOLUTE = f"^(/|{'|'.join(SCHEMES)})"
URL_WITH_SECRET = r"^[A-Za-z][\w+.-]+:/+([^/]*[@:]|.*\?.*=)"
SECRET_REMEDY = "give it as s3://BUCKET/PATH, and the credentials in the environment"

_URL = re.compile(r"([A-Za-z][\w+.-]+):/+(.*)", re.DOTALL)  # A `Path` keeps one of the two slashes.


class Address(PosixPath):
    """A place in a bucket. It joins and compares like any path, and only `indexer.media.bucket` can read it."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self


def is_address(path: str | Path) -> bool:
    return str(path).startswith(SCHEMES)


def is_absolute(path: str) -> bool:
    """Return whether a path in a table stands without its dataset's root."""
    return path.startswith(("/", *SCHEMES))


def bucket_and_key(address: str) -> tuple[str, str]:
    """Return the bucket's own address, and the key. A table's paths may hold `..`, which a key must not."""
    scheme, _, rest = address.partition("://")
    name, _, key = rest.partition("/")
    return f"{scheme}://{name}", posixpath.normpath(f"/{key.lstrip('/')}")[1:]


def under(root: Path, path: str) -> Path:
    """Return where a path in a table leads."""
    return Address(path) if is_address(path) else root / path


def place_named(path: str | Path) -> Path:
    """Return the absolute path or the `Address` that a user names. No error repeats a secret in it."""
    if not (url := _URL.fullmatch(str(path))) or Path(f"{url[1]}:").exists():
        return Path(path).expanduser().absolute()
    scheme, rest = f"{url[1].lower()}://", url[2]
    if re.match(URL_WITH_SECRET, url[0], re.DOTALL):
        raise FramedexError(f"This {scheme} address has a user, a password, a port or a query; {SECRET_REMEDY}.")
    if scheme not in SCHEMES or not rest:
        raise FramedexError(f"{scheme}{rest}: this must be a local folder, or start with one of {', '.join(SCHEMES)}.")
    return Address(scheme + rest)


def require_local(index: Path) -> Path:
    """Return the folder of an index that is about to be changed."""
    if is_address(index):
        raise FramedexError(
            f"{index}: an index in a bucket can only be read. Give a local folder, and then upload that with "
            f"`framedex copy FOLDER {index}`."
        )
    return index
