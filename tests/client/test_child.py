"""The command, and what happens when either process fails or ends."""

import os
import select
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from framedex.cli import main
from tests.client import making


def test_the_command_replaces_only_its_own_file(tmp_path, capsys):
    for _ in range(2):
        with pytest.raises(SystemExit, match="0"):
            main(["client", str(tmp_path / "new")])
    (tmp_path / "new/framedex_client.py").write_text("mine")
    with pytest.raises(SystemExit, match="1"):
        main(["client", str(tmp_path / "new")])
    assert "framedex did not write it" in capsys.readouterr().err
    assert (tmp_path / "new/framedex_client.py").read_text() == "mine"


def test_what_the_child_prints_goes_to_standard_error(batches_of, capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.chdir(tmp_path)
    Path("loader.py").write_text("raise ImportError('the loader of the training script')")
    assert len(list(batches_of("noisy"))) == 6
    out, err = capfd.readouterr()
    assert (err.count("from Python"), err.count("from C"), "from" in out) == (6, 6, False)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)KeyError: 'no third batch'.*making\.py"),
        ("unsendable", "a set cannot go between the processes"),
        ("exit", "ended with status 3"),
        ("fork and be killed", "was killed by signal 9"),
    ],
)
def test_a_failure_comes_after_the_batches_before_it(client, batches_of, tmp_path, how, message):
    keeps_fork = tmp_path / "fork"
    keeps_fork.touch()
    batches, seen = batches_of("failing", how=keeps_fork if "fork" in how else how), []
    try:
        with pytest.raises(client.LoaderError, match=message):
            seen.extend(batches)
    finally:
        keeps_fork.unlink()
    assert len(seen) == 2
    if how in ("raise", "unsendable"):
        assert batches.state_dict()["epoch"] == 0
    else:
        with pytest.raises(client.LoaderError, match=message):
            batches.state_dict()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("missing.py:pairs", "missing.py: there is no such file"),
        (f"{making.__file__}:missing", "has no function missing"),
        (f"{making.__file__}:two", "must return one Loader"),
    ],
    ids=["file", "function", "result"],
)
def test_a_wrong_function_is_named(client, index, function, message):
    with pytest.raises(client.LoaderError, match=message):
        client.Batches(function, index=index)


@pytest.mark.parametrize(
    ("python", "message"), [("/missing", "cannot be run"), ("false", "Check that .* has framedex")]
)
def test_a_wrong_interpreter_is_named(client, python, message):
    with pytest.raises(client.LoaderError, match=message):
        client.Batches("make.py:batches", python=python)


def test_a_file_from_another_release_says_how_to_replace_it(client):
    scope = {"__file__": "old/framedex_client.py"}
    exec((client.folder / "framedex_client.py").read_text().replace(client.VERSION, "0.0.1"), scope)
    with pytest.raises(scope["LoaderError"], match=r"is from framedex 0\.0\.1.* -m framedex client old"):
        scope["Batches"]("make.py:batches")


def test_closing_or_dropping_the_batches_ends_the_child(client, index):
    before = set(psutil.Process().children())
    closed, dropped = (client.Batches(f"{making.__file__}:pairs", index=index) for _ in range(2))
    children, loop = set(psutil.Process().children()) - before, iter(closed)
    next(loop), next(iter(dropped))
    closed.close()
    del dropped
    assert [child.is_running() for child in children] == [False, False]
    with pytest.raises(client.LoaderError, match="closed"):
        next(loop)


@pytest.mark.parametrize("has_fork", [False, True])
def test_a_busy_child_ends_when_its_parent_is_killed(client, has_fork):
    """A fork of the parent, such as a DataLoader's worker, keeps the pipes open. This one ends with its input."""
    script = f"""
import os, sys, threading
from framedex_client import Batches
threading.Thread(target=Batches, args=["{making.__file__}:stuck"]).start()
input()
if {has_fork} and os.fork() == 0:
    os.close(2)
    print(flush=True)
    sys.stdin.read()
    os._exit(0)
if not {has_fork}:
    print(flush=True)
"""
    environment = os.environ | {"PYTHONPATH": f"{client.folder}:{Path(__file__).parents[2]}"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes) as parent:
        try:
            assert parent.stderr.readline() == "stuck\n"
            print(file=parent.stdin, flush=True)
            parent.stdout.readline()
        finally:
            parent.kill()
        # Now only the child can write to this pipe, so it closes when the child ends.
        assert select.select([parent.stderr], [], [], 60)[0]
        assert parent.stderr.read() == ""


def test_the_state_can_be_saved_after_ctrl_c_but_not_from_a_fork(client, index):
    script = f"""
import os, signal, time
from framedex_client import Batches, LoaderError
signal.signal(signal.SIGINT, signal.default_int_handler)
batches = Batches("{making.__file__}:pairs", index="{index}")
try:
    for _ in batches:
        os.killpg(0, signal.SIGINT)  # A terminal signals the whole group, which here is the script's own.
        time.sleep(60)
except KeyboardInterrupt:
    if os.fork() == 0:
        try:
            batches.state_dict()
        except LoaderError as error:
            raise SystemExit(error)
    os.wait()
    print(batches.state_dict()["position"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=client.folder, start_new_session=True, capture_output=True, timeout=120
    )
    assert done.stdout == b"2\n"
    assert b"belong to another process" in done.stderr
