import csv
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version

import pytest

import indexer
from framedex import results
from framedex.cli import main
from indexer.readers import lasot
from tests.datasets import write_davis, write_got10k, write_lasot, write_text


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture
def framedex(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Outcome(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_lasot(root / "lasot", {"cat-1": "###.", "cat-2": 2, "dog-1": 3}, test=["dog-1"])
    write_got10k(root / "got10k", {"a": 2}, "train")
    write_got10k(root / "got10k", {"b": 2}, "val")
    return root


@pytest.fixture(scope="module")
def index(data):
    return indexer.build(data / "index", data / "lasot").path


def splits_of(path):
    return dict(indexer.open(path).sequences.select("sequence", "split").collect().iter_rows())


def without_frames(root, count):
    write_lasot(root, {f"cat-{number}": 2 for number in range(count)})
    for frame in root.glob("*/*/img/00000002.jpg"):
        frame.unlink()
    return root


def test_version_and_help(framedex):
    assert framedex("--version").out == f"framedex {version('framedex')}\n"
    assert {"build", "info", "query"} <= set(framedex("--help").out.split())


def test_build_prints_results_on_stdout_and_progress_on_stderr(framedex, data, tmp_path):
    done = framedex("build", tmp_path, data / "lasot", "--strict")
    assert done.code == 0
    assert done.out.splitlines() == [
        "lasot: 3 sequences, 9 frames, 9 boxes, 0 problems",
        "  read as lasot: 3 tracks; sequences: 2 train, 1 test",
    ]
    assert "3/3" in done.err


@pytest.mark.parametrize(
    "flags", ["--split val test", "--split val --split test", "--split=val test --workers 1", "--split val test --"]
)
def test_split_takes_several_values(framedex, data, tmp_path, flags):
    assert framedex("build", tmp_path, data / "lasot", data / "got10k", *flags.split()).code == 0
    assert splits_of(tmp_path) == {"b": "val", "dog-1": "test"}


def test_warnings_go_to_stderr_once(framedex, data, tmp_path):
    for _ in range(2):
        done = framedex("build", tmp_path, data / "lasot", "--split", "train", "tset")
        assert done.err.count("Warning: No sequence of lasot is in the split tset.") == 1


def test_a_list_goes_to_the_named_dataset(framedex, data, tmp_path):
    names = write_text(tmp_path / "a=b:c.txt", "cat-2\na\n")
    framedex("build", tmp_path / "index", f"mine={data}/lasot", data / "got10k", "--list", f"mine:val={names}")
    assert splits_of(tmp_path / "index") == {
        "a": "train",
        "b": "val",
        "cat-1": "train",
        "cat-2": "val",
        "dog-1": "test",
    }


@pytest.fixture
def reader_with_options(monkeypatch):
    def scan(files, step=1, scale=1.0, crowd=True, label="", extra: bool | None = None, original=lasot.scan):
        return original(files)

    monkeypatch.setattr(lasot, "scan", scan)


@pytest.mark.usefixtures("reader_with_options")
def test_options_take_the_readers_types(framedex, data, tmp_path):
    flags = [f"--option={each}" for each in ("step=3", "lasot:scale=2", "crowd=No", "label=007", "extra=false")]
    assert framedex("build", tmp_path, data / "lasot", data / "got10k", *flags).code == 0
    options = json.loads((tmp_path / "manifest.json").read_text())["datasets"]["lasot"]["options"]
    assert (
        repr([options[key] for key in ("step", "scale", "crowd", "label", "extra")]) == "[3, 2.0, False, '007', False]"
    )


@pytest.mark.usefixtures("reader_with_options")
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--option step=1.5", "step must be a whole number"),
        ("--option crowd=maybe", "crowd must be true or false"),
        ("--option stride=2", "no option 'stride'. Its options are: step"),
        ("--option step", "KEY=VALUE"),
        ("--option other:step=2", "no source is named other"),
        ("--list val=nowhere.txt", "nowhere.txt: the file is missing"),
        ("--list val=a.txt --list val=b.txt", "two lists named val"),
        ("--split nope", "no sequence is in nope"),
    ],
)
def test_mistakes_get_a_message(framedex, data, tmp_path, flags, cause):
    done = framedex("build", tmp_path, data / "lasot", *flags.split())
    assert (done.code, done.out) == (1, "")
    assert cause in done.err


def test_many_problems_make_a_short_summary(framedex, tmp_path):
    done = framedex("build", tmp_path / "index", without_frames(tmp_path / "data", 30))
    assert (done.code, len(done.rows)) == (0, 4)
    assert "missing_frames (30 errors), such as lasot: cat/cat-0/img/00000002.jpg: 1 of 2 frames" in done.out


def test_strict_judges_only_the_datasets_just_built(framedex, data, tmp_path):
    assert framedex("build", tmp_path / "index", f"bad={without_frames(tmp_path / 'bad', 1)}", "--strict").code == 1
    assert framedex("build", tmp_path / "index", data / "lasot", "--strict").code == 0
    assert indexer.open(tmp_path / "index").datasets == ["bad", "lasot"]


def test_info_shows_splits_and_categories(framedex, index):
    assert framedex("info", index).rows[1:] == [
        ["lasot", "train", "2", "6", "6", "83.3%", "0"],
        ["lasot", "test", "1", "3", "3", "100.0%", "0"],
        ["lasot", "(all)", "3", "9", "9", "88.9%", "0"],
        [],
        ["category", "boxes"],
        ["cat", "6", "#" * 40],
        ["dog", "3", "#" * 20],
    ]


def test_info_counts_problems_outside_any_split_and_needs_no_large_table(framedex, tmp_path):
    root = without_frames(tmp_path / "data", 2)
    write_text(root / "testing_set.txt", "gone-1\n")
    index = indexer.build(tmp_path / "index", root).path
    for table in ("boxes", "frames"):
        (index / table / "lasot.parquet").unlink()
    counts = {"sequences": 2, "frames": 4, "boxes": 4, "visible_share": 1.0}
    assert json.loads(framedex("info", index, "--json").out) == {
        "datasets": [
            {"dataset": "lasot", **counts, "problems": 3, "splits": [{"split": "train", **counts, "problems": 2}]}
        ],
        "categories": [{"category": "cat", "boxes": 4}],
        "packs": [],
        "mining": None,
    }


def test_info_says_how_many_categories_it_leaves_out(framedex, tmp_path):
    root = write_lasot(tmp_path / "data", {f"kind{number}-1": 1 for number in range(23)})
    assert "and 3 more categories with 3 boxes" in framedex("info", indexer.build(tmp_path / "index", root).path).out


AWKWARD = """SELECT sequence, CAST('nan' AS FLOAT) AS nan, ARRAY_AGG(frame) AS frames FROM boxes
    WHERE frame < 2 GROUP BY sequence ORDER BY sequence"""


def test_json_is_one_valid_array(framedex, index, monkeypatch):
    monkeypatch.setattr(results, "_ROWS_PER_WRITE", 2)
    assert json.loads(framedex("query", index, AWKWARD, "--format", "json").out) == [
        {"sequence": name, "nan": None, "frames": [0, 1]} for name in ("cat-1", "cat-2", "dog-1")
    ]
    assert json.loads(framedex("query", index, "SELECT * FROM cameras", "--format", "json").out) == []


def test_csv_holds_lists_and_has_one_header(framedex, index, monkeypatch):
    monkeypatch.setattr(results, "_ROWS_PER_WRITE", 2)
    assert framedex("query", index, AWKWARD, "--format", "csv").out.splitlines() == [
        "sequence,nan,frames",
        *(f'{name},NaN,"[0,1]"' for name in ("cat-1", "cat-2", "dog-1")),
    ]
    assert framedex("query", index, "SELECT frame, rotation FROM cameras", "--format", "csv").out == "frame,rotation\n"


@pytest.mark.parametrize(
    ("text", "guard"),
    [(text, "'") for text in ("=SUM(A1)", "+A1", "@SUM(A1)", "-SUM(A1)", "-2+3", " =A1", "\tx")]
    + [(text, "") for text in ("-3TIfnTSM6c_2", "--a-b_0", "-3TI_2/0.jpg", "a=b", "é,\n\x1b[31m")],
)
def test_csv_guards_formulas_and_nothing_else(framedex, index, text, guard):
    done = framedex("query", index, f"SELECT '{text}' AS \"{text}\", -1.5 AS x", "--format", "csv")
    assert list(csv.reader(io.StringIO(done.out))) == [[guard + text, "x"], [guard + text, "-1.5"]]


def test_the_table_hides_nothing_in_silence(framedex, index, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    boxes = indexer.open(index).boxes.collect()
    rows = framedex("query", index, "SELECT * FROM boxes").rows
    assert rows[0] == boxes.columns
    assert [len(row) for row in rows[1:]] == [boxes.width] * 9
    done = framedex("query", index, "SELECT a.frame FROM boxes a CROSS JOIN boxes b CROSS JOIN boxes c")
    assert len(done.rows) == 502
    assert "The first 500 of 729 rows" in done.out


def test_users_text_stays_text(framedex, tmp_path):
    name, shown = "[bold]:cat:\x1b[2J\x9b", r"[bold]:cat:\x1b[2J\x9b"
    root = write_lasot(tmp_path / "data", {f"{name}-1": "."})
    index, sql = tmp_path / "index", "SELECT category FROM tracks"
    assert shown in framedex("build", index, root).out
    assert shown in framedex("info", index).out
    assert shown in framedex("query", index, sql).out
    assert shown in framedex("info", tmp_path / name).err
    as_json = framedex("query", index, sql, "--format", "json").out
    assert as_json.strip().isprintable()
    assert json.loads(as_json) == [{"category": name}]


def test_ctrl_c_is_quiet_and_bugs_are_not(framedex, index, monkeypatch):
    def fail(path, roots):
        raise failure

    monkeypatch.setattr(indexer, "open", fail)
    failure = KeyboardInterrupt()
    assert framedex("info", index) == Outcome(130, "", "")
    failure = ZeroDivisionError()
    with pytest.raises(ZeroDivisionError):
        framedex("info", index)


def packages_imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "framedex", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_imports_nothing_heavy():
    imported = packages_imported_by("--help")
    assert "typer" in imported
    assert not imported & {"indexer", "loader", "numpy", "polars", "torch"}


def test_commands_never_import_torch(data, tmp_path):
    for command, *rest in (("build", data / "lasot"), ("info",), ("query", "SELECT * FROM boxes")):
        assert packages_imported_by(command, tmp_path, *rest) & {"polars", "torch"} == {"polars"}


def test_a_real_error_has_no_traceback(tmp_path):
    done = subprocess.run([sys.executable, "-m", "framedex", "info", tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "there is no index here" in done.stderr


def test_a_closed_pipe_is_quiet(index):
    command = [sys.executable, "-m", "framedex", "query", index, "SELECT * FROM boxes", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


@pytest.mark.parametrize("command", ["mine {index}", "export coco {index} {out}", "info {index} --html {out}"])
def test_commands_that_read_images_take_a_new_root(framedex, tmp_path, command):
    root, out = write_davis(tmp_path / "davis", {"a": [{1: (5, 5, 20, 20), 2: (30, 5, 9, 9)}] * 2}), tmp_path / "out"
    words = command.format(index=indexer.build(tmp_path / "index", root).path, out=out).split()
    moved = root.rename(tmp_path / "moved")
    for flags in ((), ("--root", f"davis={moved}")):
        done = framedex(*words, *flags)
        said = done.err + (out.read_text() if out.exists() else "")
        assert ("--root davis=NEW_ROOT" in said) == (not flags)
    assert done.code == 0
