"""A real S3 server on loopback, for the tests and the benchmark. It is SeaweedFS, whose program is `weed`."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

WEED = os.environ.get("FRAMEDEX_WEED") or shutil.which("weed")
NO_WEED = "no S3 server: put SeaweedFS's `weed` on the PATH, or set FRAMEDEX_WEED"
BUCKET, KEY, SECRET = "s3://data", "loopback-key", "loopback-secret"

_PARTS = ("s3", "master", "volume", "filer")
_PORTS = [f"-{part}.port{kind}" for part in _PARTS for kind in ("", ".grpc")]
_LONGEST_START_S = 90


@contextmanager
def s3_server(folder: Path) -> Iterator[dict[str, str]]:
    """Serve `BUCKET` from a folder, and yield the environment that leads a client there and nowhere else."""
    identity = {"name": "user", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (config := folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
    command = [
        *(str(WEED), "server", "-ip", "127.0.0.1", "-ip.bind", "127.0.0.1", "-master.telemetry=false"),
        *("-s3", "-s3.config", str(config), "-s3.port.iceberg=0", "-dir=.", "-master.peers=none"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
            _make_bucket(server, endpoint, folder / "log")
            keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
            yield keys | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
        finally:
            server.kill()
            for part in _PARTS:  # No flag moves these into the folder.
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'-{part}.port.grpc']}.sock").unlink(missing_ok=True)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _make_bucket(server: subprocess.Popen[bytes], endpoint: str, log: Path) -> None:
    """Wait until the server takes an object, which makes its bucket. It holds the next one back for 13 s."""
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

    keys = {"access_key_id": KEY, "secret_access_key": SECRET, "region": "us-east-1", "endpoint": endpoint}
    store = S3Store.from_url(BUCKET, config=keys, client_options={"allow_http": True}, retry_config={"max_retries": 0})
    deadline = time.monotonic() + _LONGEST_START_S
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(BaseError, FileNotFoundError):
            store.put("ready", b"ready" * 1000)
            return
        time.sleep(0.1)
    raise RuntimeError(f"the S3 server did not start: {log.read_text()[-2000:]}")
