"""The JPEG parser reads untrusted bytes. For a longer run, set FRAMEDEX_FUZZ_ROUNDS and FRAMEDEX_FUZZ_SEED."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np

from tests.defaults.lossless import lossless_jpeg
from tests.jpegs import SAMPLINGS, jpeg_of

ROUNDS = int(os.environ.get("FRAMEDEX_FUZZ_ROUNDS", "10000"))
SANITIZED = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]


def test_mutated_files_and_tables_trouble_no_sanitizer(tmp_path):
    kinds = itertools.product([(1, 1), (37, 90), (130, 41)], SAMPLINGS, [0, 3], [False, True])
    for seed, (size, sampling, restart, optimise) in enumerate(kinds):
        (tmp_path / f"{seed}.jpg").write_bytes(
            jpeg_of(size, seed, sampling, restart, optimise, (40, 100)[seed % 3 == 0])
        )
    for path in (Path(__file__).parents[1] / "data/jpegs").iterdir():
        shutil.copy(path, tmp_path)
    (tmp_path / "lossless.jpg").write_bytes(lossless_jpeg(np.arange(90, dtype=np.uint8).reshape(5, 6, 3)))
    source, program = Path(__file__).with_name("fuzz.cpp"), tmp_path / "fuzz"
    subprocess.run([os.environ.get("CXX", "c++"), "-std=c++17", *SANITIZED, source, "-o", program], check=True)

    command = [program, os.environ.get("FRAMEDEX_FUZZ_SEED", "0"), str(ROUNDS), *sorted(tmp_path.glob("*.jpg"))]
    run = subprocess.run(command, capture_output=True, text=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert run.returncode == 0, run.stderr
    cuts, cuts_with_tables, refusals = map(int, run.stdout.split())
    assert min(cuts, cuts_with_tables, refusals) > ROUNDS / 10
