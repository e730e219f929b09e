"""Native code reads the files, so only a preloaded library can make its disk slow or faulty."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.slow_disk import with_slow_disk


@pytest.mark.skipif(sys.platform != "linux", reason="the slow disk is for Linux")
def test_reading_ahead_and_failing_reads(tmp_path):
    cases = Path(__file__).with_name("slow_disk_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "cases", cases]
    run = subprocess.run(command, capture_output=True, text=True, env=with_slow_disk(tmp_path))
    assert run.returncode == 0, run.stdout
