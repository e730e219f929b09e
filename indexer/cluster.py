"""Running work items on a Ray cluster that is already up."""

import logging
import os
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from indexer.errors import FramedexError
from indexer.pool import HeavyFunction, Item, Pool, Result

try:
    import ray
    from ray import cloudpickle
    from ray.exceptions import RayActorError, RayError, RayTaskError
except ImportError as error:
    raise FramedexError(f"Ray cannot be imported ({error}). Install it with: pip install ray") from error

_CONNECT_S = 30
_LOCAL_HOSTS = ("localhost", "127.0.0.1", "[::1]")
_TRIAL = "import ray, sys; ray.init(sys.argv[1])"


class _Needs(NamedTuple):
    """What a machine must share with this one. Without its folders, it would report sound files as missing."""

    version: str
    folders: tuple[Path, ...]

    def require(self) -> None:
        machine = f"The Ray machine {socket.gethostname()}"
        if (found := version("framedex")) != self.version:
            raise FramedexError(f"{machine} has framedex {found}. Install {self.version} there.")
        for folder in self.folders:
            if not _has_files(folder):
                raise FramedexError(f"{machine} finds nothing in {folder}. Mount it at that path on every machine.")


@contextmanager
def ray_pool(address: str, workers: int | None, folders: Iterable[Path], on_gpus: bool) -> Iterator[Pool]:
    needs = _Needs(version("framedex"), tuple(filter(_has_files, folders)))
    with _connected(address):
        resource = "GPU" if on_gpus else "CPU"
        slots = int(ray.cluster_resources().get(resource, 0))
        if not slots:
            raise FramedexError(f"The Ray cluster at {address} has no {resource}. Add a machine that has one.")
        resources = {"num_cpus": int(not on_gpus), "num_gpus": int(on_gpus)}
        most_pending = workers or 2 * slots
        yield Pool(workers or slots, partial(_map_in_order, needs, resources, min(slots, most_pending), most_pending))


def cores_of_worker() -> int:
    """Return the cores that this Ray worker may use: the one that it holds, or its GPU's share of the machine."""
    context = ray.get_runtime_context()
    if not context.get_assigned_resources().get("GPU"):
        return 1
    machine = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    return max(int(machine.get("CPU", 0) // machine["GPU"]), 1)


def _has_files(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """Connect to Ray for the block. A connection that the caller made is used instead, and stays open."""
    if ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if _as_ray_names_it(current) != _as_ray_names_it(address):
            raise FramedexError(f"This process is connected to Ray at {current}, not {address}. Give that address.")
        yield
        return
    _require_answer(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        yield
    finally:
        ray.shutdown()


def _as_ray_names_it(address: str) -> tuple[str, str]:
    """Return the host and the port. Ray replaces a loopback host by this machine's address."""
    host, _, port = address.rpartition(":")
    return ray.util.get_node_ip_address() if host in _LOCAL_HOSTS else host.strip("[]"), port


def _require_answer(address: str) -> None:
    """Raise unless a cluster answers at the address.

    `ray.init` has no timeout and retries for many minutes, so a process that can be stopped tries it first.
    """
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:  # Given "local", Ray starts a cluster.
        raise FramedexError(f"Give the address of Ray's head as HOST:PORT, as `ray start` prints it, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
        subprocess.run(
            [sys.executable, "-P", "-c", _TRIAL, address], capture_output=True, timeout=_CONNECT_S, check=True
        )
        return
    except (OSError, UnicodeError) as error:
        cause = str(error)
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_CONNECT_S} s"
    except subprocess.CalledProcessError as error:
        cause = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise FramedexError(
        f"Ray cannot be reached at {address} ({cause}). "
        "Check the address, and that `ray start` has made this machine part of the cluster."
    )


def _map_in_order(
    needs: _Needs,
    resources: dict[str, int],
    slots: int,
    most_pending: int,
    function: Callable[[Item], Result],
    items: Iterable[Item],
) -> Iterator[Result]:
    shipment = _Shipment(needs, ray.put(cloudpickle.dumps(function)))
    is_heavy = isinstance(function, HeavyFunction)
    try:
        with closing(_Actors(shipment, resources, slots) if is_heavy else _Tasks(shipment, resources)) as workers:
            for item in items:
                workers.submit(item)
                if len(workers.pending) >= most_pending:
                    yield workers.oldest_result()
            while workers.pending:
                yield workers.oldest_result()
    except RayTaskError as error:
        raise error.cause from error  # As the local pool would raise it.
    except RayError as error:
        raise FramedexError(f"Ray could not finish the work ({error}). Mend the cluster, and run it again.") from error


class _Shipment(NamedTuple):
    """A function in Ray's object store. Each worker fetches it once, so it keeps whatever it loads."""

    needs: _Needs
    function: Any


@lru_cache(maxsize=1)
def _unpacked(shipment: _Shipment) -> Callable[[Any], Any]:
    shipment.needs.require()
    return cloudpickle.loads(ray.get(shipment.function))


def _run(shipment: _Shipment, item: Any) -> Any:
    return _unpacked(shipment)(item)


class _Tasks:
    """Runs each item on any of Ray's own workers, which outlive the work."""

    def __init__(self, shipment: _Shipment, resources: dict[str, Any]) -> None:
        # By default Ray ends a process after each task on a GPU.
        self._shipment, self._task = shipment, ray.remote(**resources, max_calls=0)(_run)
        self.pending: deque[Any] = deque()

    def submit(self, item: Any) -> None:
        self.pending.append(self._task.remote(self._shipment, item))

    def oldest_result(self) -> Any:
        return ray.get(self.pending.popleft())

    def close(self) -> None:
        if ray.is_initialized():  # Otherwise any call to Ray would start a cluster.
            for reference in self.pending:
                ray.cancel(reference)


class _Actor:
    def start(self) -> None:
        """Do nothing. The answer shows that Ray has found room for this actor."""

    def run(self, shipment: _Shipment, item: Any) -> Any:
        return _run(shipment, item)


class _Actors:
    """Runs items in `count` processes of its own. Each holds one CPU or GPU until `close` ends it.

    An item goes to the first that is idle, so none waits for a GPU that another job has taken.
    """

    def __init__(self, shipment: _Shipment, resources: dict[str, Any], count: int) -> None:
        self._shipment = shipment
        kind: Any = ray.remote(**resources)(_Actor)
        actors = [kind.remote() for _ in range(count)]
        self._last_calls = {actor.start.remote(): actor for actor in actors}
        self.pending: deque[tuple[Any, Any, Any]] = deque()

    def submit(self, item: Any) -> None:
        self.pending.append(self._send(item))

    def oldest_result(self) -> Any:
        item, actor, reference = self.pending.popleft()
        while True:
            try:
                return ray.get(reference)
            except RayActorError:  # Its process or machine is gone. The others take over, while there are any.
                self._last_calls = {call: other for call, other in self._last_calls.items() if other is not actor}
                if not self._last_calls:
                    raise
                item, actor, reference = self._send(item)

    def close(self) -> None:
        if ray.is_initialized():
            for actor in self._last_calls.values():
                ray.kill(actor)

    def _send(self, item: Any) -> tuple[Any, Any, Any]:
        (finished,), _ = ray.wait(list(self._last_calls), fetch_local=False)
        actor = self._last_calls.pop(finished)
        reference = actor.run.remote(self._shipment, item)
        self._last_calls[reference] = actor
        return item, actor, reference
