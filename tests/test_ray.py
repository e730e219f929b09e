import importlib.util
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import polars as pl
import psutil
import pytest
import torch

import indexer
from framedex.cli import main
from indexer import FramedexError
from indexer.mining import embedders, search
from indexer.mining.describing import Describer, Networks
from indexer.parallel import open_pool
from indexer.pool import HeavyFunction
from tests.datasets import write_davis, write_lasot
from tests.mining.crowds import crowd, embeddings_of, scale_down

pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="Ray is not installed"),
    pytest.mark.xdist_group("ray"),
]


@pytest.fixture(scope="module", autouse=True)
def ray():
    """Ray, set to stay on loopback. It reads these variables when it is imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # On any system: do not look for the outward address.
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        import ray

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
        # This process asks cloud metadata addresses where it runs, even with no dashboard and no usage reporting.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda node, **_: setattr(node, "_webui_url", ""))
        yield ray


@pytest.fixture(scope="module")
def address(ray):
    with tempfile.TemporaryDirectory() as folder:  # Pytest's own are too long for the paths of sockets.
        try:
            ray.init(
                "local",
                num_cpus=2,
                num_gpus=0,
                resources={"TPU": 0},  # Ray would ask a metadata address about any that it found.
                include_dashboard=False,
                object_store_memory=80 * 2**20,
                _node_ip_address="127.0.0.1",
                _temp_dir=folder,
            )
            yield ray.get_runtime_context().gcs_address
        finally:
            ray.shutdown()


@pytest.fixture
def sources(tmp_path):
    lasot = write_lasot(tmp_path / "lasot", {"cat-1": 90, "cat-2": "##..#", "dog-1": 70, "dog-2": 3, "dog-3": 2})
    (lasot / "dog/dog-3/groundtruth.txt").unlink()
    return [lasot, write_davis(tmp_path / "davis", {"pair": [{1: (4, 4, 16, 12), 2: (30, 20, 20, 20)}] * 3})]


@pytest.fixture
def twins(tmp_path, sources):
    """Two indexes of the same data, one of whose frames was damaged afterwards."""
    indexes = [indexer.build(tmp_path / name, sources, workers=1) for name in ("here", "there")]
    (sources[0] / "cat/cat-1/img/00000007.jpg").write_bytes(b"no picture")
    return indexes


def framedex(*arguments):
    """Runs the command in a process that has not yet connected to Ray."""
    return subprocess.run([sys.executable, "-m", "framedex", *map(str, arguments)], capture_output=True, text=True)


def assert_same_files(first, second, pattern):
    found = [
        {path.relative_to(index.generation): path.read_bytes() for path in index.generation.rglob(pattern)}
        for index in (first, second)
    ]
    assert found[0]
    assert found[0] == found[1]


def test_the_command_builds_the_same_tables(address, sources, tmp_path):
    finished = framedex("build", tmp_path / "there", *sources, "--ray", address)
    assert finished.returncode == 0, finished.stderr
    here, there = indexer.build(tmp_path / "here", sources), indexer.open(tmp_path / "there")
    assert here.manifest == there.manifest
    assert len(here.problems.collect())
    for table in ("sequences", "frames", "boxes", "masks", "problems", "inputs"):
        assert here.table(table).collect().equals(there.table(table).collect())


def test_check_finds_the_same_faults(address, twins):
    faults = indexer.check(twins[0], decode=True, ray=address)
    assert "damaged_file" in faults["kind"]
    assert faults.equals(indexer.check(twins[0], decode=True))


def test_pack_writes_the_same_shards(address, twins):
    assert_same_files(indexer.pack(twins[0]), indexer.pack(twins[1], ray=address), "*.pack")


def test_mine_stores_the_same_arrays(address, twins):
    here = indexer.mine(twins[0], per_track="all", features=True)
    there = indexer.mine(twins[1], per_track="all", features=True, ray=address)
    assert len(there.items.filter(pl.col("sequence") == "cat-1").collect()) == 89
    assert here.table("neighbours").collect().equals(there.table("neighbours").collect())
    assert_same_files(here, there, "*.npy")


def colours(log, fuse):
    """An embedder that logs the size of each batch, and fails on a short one while the file `fuse` exists."""

    def embed(images):
        with log.open("a") as file:
            print(os.getpid(), len(images), file=file)
        if 1 < len(images) < 15 and fuse.exists():
            raise FramedexError("the fuse blew")
        return images[:, :, ::4, 0].flatten(1)

    embed.crop_size = 8
    return embed


def have_ended(processes):
    """Waits up to a minute for these processes to end."""
    deadline = time.monotonic() + 60
    while (alive := any(map(psutil.pid_exists, map(int, processes)))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not alive


def test_mining_loads_the_embedder_once_per_worker_frees_it_and_resumes(address, twins, tmp_path):
    log, fuse = tmp_path / "log", tmp_path / "fuse"
    options = {"per_track": "all", "embedder": colours(log, fuse)}
    fuse.touch()
    with pytest.raises(FramedexError, match=r"^the fuse blew$"):
        indexer.mine(twins[1], ray=address, **options)
    calls = np.loadtxt(log, int)
    probed, embedded = calls[calls[:, 1] == 1, 0], calls[calls[:, 1] > 1, 0]
    assert sorted(probed) == sorted({os.getpid(), *embedded})
    assert os.getpid() not in embedded
    assert have_ended(set(embedded))

    fuse.unlink()
    log.unlink()
    there = indexer.mine(twins[1], ray=address, workers=1, **options)
    calls = np.loadtxt(log, int)
    assert calls[:, 1].sum() < 64
    assert have_ended(set(calls[:, 0]) - {os.getpid()})
    assert indexer.mine(twins[0], **options).embeddings.collect().equals(there.embeddings.collect())


def test_a_search_through_shortlists_gives_the_same_on_the_cluster(address, tmp_path, monkeypatch, caplog):
    scale_down(monkeypatch)
    caplog.set_level("INFO", "framedex")
    index, (_, vectors) = crowd(tmp_path, [1] * 2000), embeddings_of([1] * 2000)
    here = indexer.mine(index, items=index.boxes, embeddings=vectors)
    monkeypatch.setattr(search.Search, "__call__", lambda *_: pytest.fail("it searched on this machine"))
    there = indexer.mine(index, items=index.boxes, embeddings=vectors, ray=address)
    assert "through shortlists" in caplog.text
    assert there.table("neighbours").collect().equals(here.table("neighbours").collect())


@pytest.mark.parametrize(("held", "threads"), [({"CPU": 1}, 1), ({"GPU": 1}, 6)])
def test_a_worker_decodes_on_its_share_of_the_machine(ray, monkeypatch, held, threads):
    from indexer.cluster import cores_of_worker

    context = SimpleNamespace(get_assigned_resources=lambda: held, get_node_id=lambda: "own")
    machines = {"other": {"CPU": 64}, "own": {"CPU": 24, "GPU": 4}}
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(ray, "nodes", lambda: [{"NodeID": name, "Resources": each} for name, each in machines.items()])
    assert cores_of_worker() == threads


def test_a_worker_with_other_weights_is_refused(address, twins):
    home = os.getpid()
    with pytest.raises(FramedexError, match="embeds differently on a Ray worker"):
        indexer.mine(twins[0], embedder=lambda x: x.mean((2, 3)) + (os.getpid() != home), ray=address, workers=1)


def test_a_worker_uses_its_own_gpu_whichever_this_machine_uses(address, twins, monkeypatch):
    """There is no GPU here, so a network only notes where its weights would be."""
    home = os.getpid()

    class Placed(torch.nn.Linear):
        place = "cuda:1"

        def to(self, device):
            self.place = str(device)

    def load(networks):
        if os.getpid() != home:
            raise FramedexError(f"weights on {networks.embedder.place} go to {networks.device}")
        return Describer(embedders.Appearance(), None, None)

    monkeypatch.setattr(Networks, "load", load)
    monkeypatch.setattr(search, "check_device", lambda device: None)
    monkeypatch.setattr("indexer.mining.mine.open_pool", lambda *options: open_pool(*options[:3]))
    with pytest.raises(FramedexError, match=r"^weights on cpu go to cuda$"):
        indexer.mine(
            twins[0], embedder=(network := Placed(1, 1, device="meta")), device="cuda:1", ray=address, workers=1
        )
    assert network.place == "cuda:1"


def test_the_others_take_over_from_a_worker_that_dies(address, tmp_path):
    class Fragile(HeavyFunction):
        def __call__(self, number):
            if number < 0 or (number == 3 and not (tmp_path / "died").exists()):
                (tmp_path / "died").touch()
                os._exit(1)
            return number

    with open_pool(None, address, []) as pool:
        assert list(pool.map(Fragile(), range(9))) == list(range(9))
    assert (tmp_path / "died").exists()
    with pytest.raises(FramedexError, match="could not finish"), open_pool(1, address, []) as pool:
        list(pool.map(Fragile(), [-1]))


def test_localhost_names_the_cluster_that_is_connected(address):
    port = int(address.rpartition(":")[2])
    with open_pool(1, f"localhost:{port}", []) as pool:
        assert list(pool.map(abs, [-1])) == [1]
    with pytest.raises(FramedexError, match="is connected to Ray at"), open_pool(1, f"localhost:{port + 1}", []):
        pass


def test_results_come_in_order_and_few_items_are_taken_ahead(address):
    numbers = count()
    with open_pool(3, address, []) as pool:
        assert list(islice(pool.map(lambda number: -number, numbers), 20)) == [-number for number in range(20)]
    assert next(numbers) <= 23


def test_a_folder_that_a_worker_cannot_see_is_named(address, tmp_path):
    (file := tmp_path / "file").touch()
    with open_pool(None, address, [tmp_path]) as pool:
        file.unlink()
        with pytest.raises(FramedexError, match=f"finds nothing in {tmp_path}"):
            list(pool.map(abs, [1]))


def test_a_cluster_without_gpus_is_refused_rather_than_waited_for(address):
    with pytest.raises(FramedexError, match="has no GPU"), open_pool(None, address, [], on_gpus=True):
        pass


@pytest.fixture
def unconnected(ray, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))


@pytest.fixture
def closed_port():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port


@pytest.mark.parametrize("command", ["build", "check", "mine", "pack"])
def test_every_command_names_an_address_that_refuses(unconnected, closed_port, twins, command, capsys):
    address = "{}:{}".format(*closed_port.getsockname())
    with pytest.raises(SystemExit, match="1"):
        main([command, str(twins[0].path), "--ray", address])
    assert f"Ray cannot be reached at {address}" in capsys.readouterr().err


def test_a_port_that_stays_silent_is_given_up(unconnected, closed_port, twins, monkeypatch):
    monkeypatch.setattr("indexer.cluster._CONNECT_S", 2)
    closed_port.listen()
    with pytest.raises(FramedexError, match="no answer in 2 s"):
        indexer.pack(twins[0], ray="{}:{}".format(*closed_port.getsockname()))


@pytest.mark.parametrize("address", ["local", "auto", "", "127.0.0.1", "127.0.0.1:99999"])
def test_no_address_starts_a_cluster(unconnected, sources, tmp_path, address):
    with pytest.raises(FramedexError, match="HOST:PORT"):
        indexer.build(tmp_path / "index", sources, ray=address)
    assert not (tmp_path / "index").exists()


def test_the_missing_extra_is_named(sources, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "indexer.cluster", raising=False)
    with pytest.raises(FramedexError, match="pip install ray"):
        indexer.build(tmp_path / "index", sources, ray="local")
