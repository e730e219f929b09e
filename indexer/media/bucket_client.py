"""Sending one request to a bucket through obstore, from any process.

obstore's threads do not survive a fork, and nothing starts them again, so it would wait forever in a `DataLoader`'s
worker. Such a process hands its requests to a child that runs this file, which therefore imports nothing of framedex.
"""

import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from functools import cache
from typing import Any, NamedTuple

_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_")

_is_unusable_here = False
_starting = threading.Lock()  # Threads that begin at once share one client, or one child.


class Failure(NamedTuple):
    """Why a request failed: the HTTP status or 0, and a short name for the cause, which may be empty.

    Nothing else of obstore's error is kept, since that quotes URLs and replies, which can hold keys and signatures.
    """

    status: int
    cause: str


def request(bucket: str, operation: str, key: str, **arguments: Any) -> Any:
    """Return the result of one of the `_OPERATIONS` on a key in a bucket such as `s3://name`, or else a `Failure`."""
    if not _is_unusable_here:
        return _perform(bucket, operation, key, arguments)
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile("rb") as replies:
        try:
            with _starting:
                socket.send_fds(_relay(os.getpid())[0], [b"."], [theirs.fileno()])
            theirs.close()
            ours.sendall(pickle.dumps((bucket, operation, key, arguments)))
            return pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            return Failure(0, "RelayEnded")


def _get(store: Any, key: str, limit: int) -> bytes | int:
    """Return an object, or only its size if that is past the limit."""
    found = store.get(key)
    return found.meta["size"] if found.meta["size"] > limit else found.bytes().to_bytes()


def _list_folder(store: Any, key: str) -> dict[str, bool]:
    found = store.list_with_delimiter(key or None)
    paths = dict.fromkeys(found["common_prefixes"], True) | {each["path"]: False for each in found["objects"]}
    paths.pop(key, None)  # Consoles mark a folder with an empty object.
    return {path.rpartition("/")[2]: is_folder for path, is_folder in paths.items()}


_OPERATIONS: dict[str, Any] = {
    "get": _get,
    "get_range": lambda store, key, start, length: store.get_range(key, start=start, length=length).to_bytes(),
    "head": lambda store, key: store.head(key),
    "put": lambda store, key, **arguments: store.put(key, **arguments),
    "list_folder": _list_folder,
    "list_all": lambda store, key: store.list(key or None).collect(),
    "list_first": lambda store, key: next(iter(store.list(key or None, chunk_size=1)), [])[:1],
}


def _perform(bucket: str, operation: str, key: str, arguments: dict[str, Any]) -> Any:
    from obstore.exceptions import BaseError

    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_SETTINGS))
    try:
        with _starting:
            store = _store(bucket, settings)
        return _OPERATIONS[operation](store, key, **arguments)
    except (BaseError, OSError, ValueError) as error:
        return _failure(error)


@cache
def _store(bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """Return a client, which keeps its connections. It reads the `settings` itself, and a change makes a new one."""
    from obstore.store import from_url

    return from_url(bucket)


def _failure(error: Exception) -> Failure:
    text = str(error)
    if re.search(r"/latest/api/token|/latest/meta-data|computeMetadata|TokenRequest|AssumeRole", text):
        return Failure(0, "NoCredentials")
    if status := re.search(r"status code: (\d{3})", text):
        code = re.search(r"<Code>(\w{1,40})</Code>", text)
        return Failure(int(status[1]), code[1] if code else "")
    if isinstance(error, ValueError):
        return Failure(0, "BadName")
    if "BadScheme" in text:
        return Failure(0, "PlainHttp")
    if "BareRedirect" in text:
        return Failure(0, "WrongRegion")
    return Failure(0, "NoAnswer" if "HTTP error" in text else type(error).__name__)


@cache
def _relay(process: int) -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """Start the child. It gets a socket of its own for each request, and ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        return ours, subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs.fileno(), env=environment)


def _serve() -> None:
    def answer(descriptor: int) -> None:
        with socket.socket(fileno=descriptor) as asker, asker.makefile("rb") as requests:
            try:
                asker.sendall(pickle.dumps(_perform(*pickle.load(requests))))
            except (ConnectionError, EOFError):
                return  # Whoever asked has ended.

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(parent, 1, 1)[1]:
        threading.Thread(target=answer, args=descriptors, daemon=True).start()
    os._exit(0)


def _after_fork() -> None:
    global _is_unusable_here, _starting
    _is_unusable_here, _starting = "obstore" in sys.modules, threading.Lock()


os.register_at_fork(after_in_child=_after_fork)

if __name__ == "__main__":
    _serve()
