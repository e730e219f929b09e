"""Indexes, roots and tables in a bucket, against a real S3 server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import numpy as np
import obstore.store
import pytest
import torch
from torch.utils.data import DataLoader

import indexer
import loader
from benchmarks.s3_server import BUCKET, KEY, NO_WEED, SECRET, WEED, s3_server
from indexer import FramedexError, UnreadableFile
from indexer.media import bucket, bucket_client
from tests.datasets import write_davis, write_image, write_lasot, write_text
from tests.test_command import framedex  # noqa: F401
from tests.videos import shown_number, write_video

ostrack = partial(loader.recipes.ostrack, min_frames=1)

pytestmark = [pytest.mark.skipif(not WEED, reason=NO_WEED), pytest.mark.xdist_group("buckets")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture(autouse=True)
def _environment(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (server | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield
    assert not Path("s3:").exists(), "an address was taken for a local path"


@pytest.fixture
def address():
    return f"{BUCKET}/{uuid4().hex}/my index ü"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Two datasets, and two indexes of them: `loose` and `packed`."""
    folder = tmp_path_factory.mktemp("data")
    write_lasot(folder / "lasot", {"cat-1": 6, "dog-1": 6}, size=(320, 240))
    write_davis(folder / "davis", {"bear": [{1: (8 + frame, 6, 20, 16)} for frame in range(5)]})
    for name in ("loose", "packed"):
        indexer.build(folder / name, [folder / "lasot", folder / "davis"], workers=1)
    indexer.pack(folder / "packed", workers=1)
    return folder


@pytest.fixture(scope="module")
def shared(data, server):
    """The address of an upload of `packed`, which no test changes."""
    with patch.dict(os.environ, server, XDG_CACHE_HOME=str(data / "cache")):
        return indexer.copy(data / "packed", f"{BUCKET}/shared").path


@pytest.fixture
def requests(monkeypatch):
    """The operation and key of each request from here on."""
    made = []

    def noted(name, operation, key, **arguments):
        made.append((operation, key))
        return bucket_client.request(name, operation, key, **arguments)

    monkeypatch.setattr(bucket, "request", noted)
    return made


def store(address):
    return obstore.store.S3Store("data", prefix=address.removeprefix(f"{BUCKET}/"))


def keys(address, ending=""):
    return [each["path"] for each in store(address).list().collect() if each["path"].endswith(ending)]


def put_folder(folder, address):
    there = store(address)
    for file in filter(Path.is_file, folder.rglob("*")):
        there.put(str(file.relative_to(folder)), file)
    return address


def batches(index, recipe=None, **options):
    options = {"samples": 16, "batch_size": 4, "workers": 2} | options
    return list(loader.Loader(index, recipe or ostrack(), **options))


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    for one, other in zip(found, expected, strict=True):
        assert one.keys() == other.keys()
        for key, value in one.items():
            assert torch.equal(value, other[key]) if isinstance(value, torch.Tensor) else value == other[key], key


def without_originals(address):
    return indexer.open(address, roots={"lasot": "nowhere", "davis": "nowhere"})


@pytest.mark.parametrize("workers", [0, 2])
def test_a_packed_index_gives_the_same_batches_as_on_disk(data, shared, workers):
    local, uploaded = indexer.open(data / "packed"), without_originals(shared)
    assert uploaded.boxes.collect().equals(local.boxes.collect())
    assert_same(batches(uploaded, workers=workers), batches(local))
    masks = {"recipe": ostrack(masks=True), "datasets": ["davis"], "workers": workers}
    assert_same(batches(uploaded, **masks), batches(local, **masks))
    assert not list(Path("cache").rglob("*.pack"))


def test_each_frame_takes_one_request_and_many_are_under_way(shared, requests, monkeypatch):
    uploaded, read, begun, are_many = indexer.open(shared), bucket.read, [], threading.Event()
    requests.clear()

    def read_once_eight_have_begun(*arguments, **options):
        begun.append(True)
        if len(begun) >= 8:
            are_many.set()
        assert are_many.wait(20)
        return read(*arguments, **options)

    monkeypatch.setattr(bucket, "read", read_once_eight_have_begun)
    pairs = loader.Loader(uploaded, ostrack(), samples=32, batch_size=4, workers=1)
    list(pairs)
    assert [operation for operation, _ in requests] == ["get_range"] * pairs.plan(epoch=0).n_unique(["sample", "path"])


def test_a_budget_of_one_byte_still_gives_every_batch(data, shared, monkeypatch):
    monkeypatch.setattr("loader.running.read_ahead.MOST_BYTES", 1)
    assert_same(batches(indexer.open(shared)), batches(indexer.open(data / "packed")))


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_samples_work_in_worker_processes(data, shared, start):
    def loaded(index, **options):
        samples = loader.Samples(index, ostrack(), samples=8)
        return list(DataLoader(samples, batch_size=4, collate_fn=samples.collate, **options))

    found = loaded(without_originals(shared), num_workers=1, multiprocessing_context=start, timeout=120)
    assert_same(found, loaded(indexer.open(data / "packed")))


def test_a_program_can_end_in_the_middle_of_an_epoch(shared):
    program = (
        f"import indexer, loader; index, recipe = indexer.open('{shared}'), loader.recipes.ostrack(min_frames=1);"
        "loop = iter(loader.Loader(index, recipe, batch_size=2, samples=50_000, workers=2)); next(loop)"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_root_may_be_in_a_bucket(data, address, framedex):  # noqa: F811
    roots = {name: put_folder(data / name, f"{address}/{name}") + "/" for name in ("lasot", "davis")}
    local, moved = indexer.open(data / "loose"), indexer.open(data / "loose", roots=roots)
    masks = {"recipe": ostrack(masks=True), "datasets": ["davis"]}
    assert_same(batches(moved), batches(local))
    assert_same(batches(moved, **masks), batches(local, **masks))
    assert indexer.check(moved, workers=1).equals(indexer.check(local, workers=1))

    flags = [f"--root={name}={root}" for name, root in roots.items()]
    assert framedex("export", "coco", data / "loose", "out.json", *flags).code == 0
    exported = json.loads(Path("out.json").read_text())
    assert exported["info"]["image_root"] == address
    assert {image["file_name"] for image in exported["images"]} <= set(keys(address))

    store(address).put("lasot/cat/cat-1/groundtruth.txt", b"1,1,5,5\n" * 6)
    assert indexer.check(moved, workers=1).filter(kind="stale")["path"].to_list() == ["cat/cat-1/groundtruth.txt"]
    with pytest.raises(FramedexError, match="the root of lasot is missing or empty"):
        batches(indexer.open(data / "loose", roots={"lasot": f"{address}/typo"}))


def test_frames_are_read_from_a_zip_in_a_bucket(data, address):
    shutil.make_archive("zipped/lasot", "zip", data / "lasot")
    local = indexer.build("index", "zipped/lasot.zip", workers=1)
    moved = indexer.open("index", roots={"lasot": put_folder(Path("zipped"), address) + "/lasot.zip"})
    assert_same(batches(moved), batches(local))
    assert indexer.check(moved, workers=1).equals(indexer.check(local, workers=1))


def test_a_table_may_name_addresses(address):
    names = [f"frames/{frame} #%20.jpg" for frame in range(7)]
    for frame, name in enumerate(names[:6]):
        write_image(Path("local", name), box=(8 + frame, 6, 20, 16))
    put_folder(Path("local"), address)
    built = {}
    for folder, start in (("local", ""), ("remote", f"{address}/")):
        rows = "".join(f"a,{start}{name},{8 + frame},6,20,16\n" for frame, name in enumerate(names))
        table = write_text(Path(folder, "boxes.csv"), f"sequence,path,x,y,w,h\n{rows}")
        built[folder] = indexer.build(f"{folder}.index", table, workers=1)
    assert built["remote"].frames.select("exists", "width").collect().rows() == [(True, 64)] * 6 + [(False, 64)]
    assert_same(batches(built["remote"]), batches(built["local"]))
    assert indexer.check(built["remote"], workers=1)["kind"].to_list() == ["missing_file"]

    store(address).put(names[6], Path("local", names[0]))
    packed = indexer.pack(indexer.build("remote.index", workers=1), workers=1)
    store(address).delete(names)
    assert np.array_equal(packed.read_frame("table", "a", 6), built["local"].read_frame("table", "a", 0))
    assert indexer.build("remote.index", workers=1).frames.collect()["exists"].all()


def test_video_files_are_read_in_a_bucket(address):
    write_video(Path("local/clip.mp4"))
    put_folder(Path("local"), address)
    rows = "".join(f"a,{address}/clip.mp4,{frame},8,6,20,16\n" for frame in range(12))
    index = indexer.build("index", write_text(Path("boxes.csv"), f"sequence,path,frame,x,y,w,h\n{rows}"), workers=1)
    assert [shown_number(index.read_frame("table", "a", frame)) for frame in (7, 2, 11)] == [7, 2, 11]
    assert indexer.check(index, workers=1).is_empty()
    uploaded = indexer.copy(packed := indexer.pack(index, workers=1), f"{address}/index")
    store(address).delete("clip.mp4")
    assert_same(batches(uploaded), batches(packed))


def test_commands_read_an_index_in_a_bucket_and_refuse_to_change_it(data, address, framedex):  # noqa: F811
    assert framedex("copy", data / "packed", address).out == f"Wrote {address}\n"
    for command, *rest in (
        ["info"],
        ["query", "SELECT count(*) FROM boxes"],
        ["check"],
        ["show", "--out", "a.jpg"],
        ["info", "--html", "a.html"],
    ):
        there, here = framedex(command, address, *rest), framedex(command, data / "packed", *rest)
        assert (there.code, there.out) == (0, here.out)
    for command, *rest in (["build", data / "lasot"], ["build", "--prune"], ["pack"], ["mine"], ["check", "--update"]):
        refusal = framedex(command, address, *rest)
        assert (refusal.code, "an index in a bucket can only be read" in refusal.err) == (1, True)
    assert framedex("copy", address, "back").code == 0
    assert_same(batches(without_originals("back")), batches(indexer.open(data / "packed")))


def test_an_interrupted_upload_is_no_index_and_resumes(data, address, requests, monkeypatch):
    write = bucket.write

    def fail_at_a_shard(address, content):
        if address.endswith(".pack"):
            raise KeyboardInterrupt
        write(address, content)

    with monkeypatch.context() as patches:
        patches.setattr(bucket, "write", fail_at_a_shard)
        with pytest.raises(KeyboardInterrupt):
            indexer.copy(data / "packed", address)
    with pytest.raises(FramedexError, match="its upload has not finished"):
        indexer.open(address)
    indexer.copy(data / "packed", address)
    sent = [key for operation, key in requests if operation == "put"]
    assert sum(key.endswith(".parquet") for key in sent) == len(keys(address, ".parquet"))
    assert indexer.check(address, workers=1).filter(severity="error").is_empty()


def test_a_new_upload_is_seen_by_new_readers_and_leaves_open_ones_alone(data, address):
    indexer.copy(data / "packed", address)
    before = without_originals(address)
    other = indexer.pack(indexer.build("other", write_lasot(Path("lasot"), {"cat-1": 7}), workers=1), workers=1)
    indexer.copy(other, address)
    shutil.rmtree("lasot")
    assert_same(batches(before), batches(indexer.open(data / "packed")))
    assert_same(batches(indexer.open(address)), batches(other))


def test_ranks_download_the_tables_once_and_mend_their_cache(data, address, requests):
    count = len([path for path in indexer.copy(data / "loose", address).generation.rglob("[!.]*") if path.is_file()])
    shutil.rmtree("cache")
    requests.clear()
    with ThreadPoolExecutor(4) as ranks:
        first, *_ = ranks.map(indexer.open, [address] * 4)
    assert sum(operation == "get_range" for operation, _ in requests) == count
    (first.generation / "boxes/lasot.parquet").write_bytes(b"cut")
    assert indexer.open(address).boxes.collect().equals(indexer.open(data / "loose").boxes.collect())


def test_a_plain_copy_that_another_tool_uploaded_opens_only_if_whole(data, address):
    put_folder(indexer.copy(data / "packed", "plain").path, address)
    assert_same(batches(without_originals(address)), batches(indexer.open(data / "packed")))
    with pytest.raises(FramedexError, match="did not upload"):
        indexer.copy(data / "packed", address)
    store(address).delete("packs/lasot/00000.pack")
    with pytest.raises(FramedexError, match=r"incomplete, since it lacks packs/lasot/00000\.pack"):
        indexer.open(address)


def test_an_index_of_format_1_is_uploaded_and_left_as_it_was(address):
    folder = shutil.copytree(Path(__file__).parent / "data/format/v1/index", "old", symlinks=True)
    before = {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
    old, uploaded = indexer.open(folder), indexer.copy(folder, address)
    sequence = old.table("sequences", "lasot").collect()["sequence"][0]
    assert np.array_equal(uploaded.read_frame("lasot", sequence, 0), old.read_frame("lasot", sequence, 0))
    assert before == {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_missing_object_is_named_and_can_be_skipped(data, address):
    moved = indexer.open(data / "loose", roots={"lasot": put_folder(data / "lasot", address)})
    store(address).delete("cat/cat-1/img/00000001.jpg")
    with pytest.raises(UnreadableFile, match=f"{address}/cat/cat-1/img/00000001.jpg: the bucket has no such object"):
        batches(moved, samples=64)
    assert len(batches(moved, samples=64, on_error="skip")) == 16
    with pytest.raises(FramedexError, match="there is no index here"):
        indexer.open(address)
    with pytest.raises(FramedexError, match="there is no such bucket"):
        indexer.open("s3://typo/index")


def test_a_lost_shard_is_named_and_a_new_copy_restores_it(data, address):
    uploaded = indexer.copy(data / "packed", address)
    store(address).delete(keys(address, "-00000.pack"))
    with pytest.raises(UnreadableFile, match=r"s3://.*00000\.pack: .* lost .* `framedex copy`"):
        batches(uploaded)
    indexer.copy(data / "packed", address)
    assert_same(batches(uploaded), batches(indexer.open(data / "packed")))


def failure_while_skipping(index):
    """The whole report of the error, which must be none that a loader skips."""
    with pytest.raises(FramedexError) as caught:
        batches(index, on_error="skip", max_skipped=1.0)
    assert not isinstance(caught.value, UnreadableFile)
    return "".join(traceback.format_exception(caught.value))


def test_a_refused_key_stops_the_run_and_is_never_shown(data, shared, monkeypatch):
    uploaded, address = indexer.open(shared), str(shared)
    kept = b"".join(path.read_bytes() for path in Path("cache").rglob("*") if path.is_file())
    kept += bytes(store(address).get("index.json").bytes())
    assert not any(secret.encode() in kept for secret in (KEY, SECRET))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", wrong := uuid4().hex)
    report = failure_while_skipping(uploaded)
    assert "refuses these credentials (403" in report
    assert not any(secret in report for secret in (KEY, wrong))
    for attempt in (partial(indexer.open, address), partial(indexer.copy, data / "packed", address)):
        with pytest.raises(FramedexError, match="refuses these credentials"):
            attempt()


def test_a_server_that_goes_away_stops_the_run(shared, monkeypatch):
    uploaded, quickly = indexer.open(shared), {"max_retries": 1}
    monkeypatch.setattr(obstore.store, "from_url", partial(obstore.store.from_url, retry_config=quickly))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "the server does not answer" in failure_while_skipping(uploaded)
        with pytest.raises(FramedexError, match="the server does not answer"):
            indexer.check(uploaded, workers=1)


@pytest.mark.parametrize("url", ["s3://user:hunter2@data/a", "s3://data/a?X-Amz-Signature=hunter2"])
def test_an_address_with_a_secret_is_refused_and_not_repeated(data, url, framedex):  # noqa: F811
    table = write_text(Path("boxes.csv"), f"sequence,path,x,y,w,h\na,{url},1,1,5,5\n")
    for arguments in (
        ["info", url],
        ["copy", data / "loose", url],
        ["check", data / "loose", "--root", f"lasot={url}"],
        ["check", data / "loose", "--root", url],
        ["build", url, data / "lasot"],
        ["build", "index", url],
        ["build", "index", table],
    ):
        outcome = framedex(*arguments)
        assert (bool(outcome.code), "hunter2" in outcome.out + outcome.err) == (True, False), arguments
    assert not any(b"hunter2" in path.read_bytes() for path in Path("index").rglob("*") if path.is_file())
