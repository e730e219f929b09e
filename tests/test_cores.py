import os

import pytest

import indexer
import loader
from indexer import cores
from indexer.parallel import worker_count
from tests.datasets import write_lasot

TORCHRUN = {"LOCAL_WORLD_SIZE": "4"}
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "4", "SLURM_NODEID": "0", "SLURM_CPUS_ON_NODE": "24"}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A machine of 64 cores, of which this process has `own` and its parent `launcher`."""

    def make(own=64, launcher=None, variables=(), cgroups="0::/\n", files=()):
        for name in (*TORCHRUN, *SRUN):
            monkeypatch.delenv(name, raising=False)
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, value)
        for name, text in {"own": cgroups, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
        monkeypatch.setattr(cores.loky, "cpu_count", lambda: own)
        affinities = {0: set(range(own)), os.getppid(): set(range(launcher or own))}
        monkeypatch.setattr(os, "sched_getaffinity", affinities.get, raising=False)

    return make


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_the_real_affinity_counts():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert worker_count(None) == cores.cores_per_rank() == 1
    finally:
        os.sched_setaffinity(0, before)


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "50000\n"}


@pytest.mark.parametrize(
    ("cgroups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "9000000 100000\n"}, 64),
        ("0::/jobs/a:b\n", {"jobs/cpu.max": "500000 100000\n", "jobs/a:b/cpu.max": "600000 100000\n"}, 5),
        ("0::/jobs/one\n", {"jobs/cpu.max": "max 100000\n", "jobs/one/cpu.max": "10000 100000\n"}, 1),
        ("3:cpuset:/other\n2:cpu,cpuacct:/job\n", version_1("cpu/job", 300000) | version_1("cpu/other", 1), 6),
        ("2:cpu:/docker/hidden\n", version_1("cpu", 100000), 2),
        ("2:cpu:/\n", version_1("cpu", -1), 64),
    ],
)
def test_cgroup_limits(machine, cgroups, files, expected):
    machine(cgroups=cgroups, files=files)
    assert worker_count(None) == cores.cores_per_rank() == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        pytest.param({"variables": TORCHRUN}, 16, id="whole machine"),
        pytest.param({"own": 12, "variables": TORCHRUN}, 3, id="ranks share a part"),
        pytest.param({"own": 12, "launcher": 48, "variables": TORCHRUN}, 12, id="pinned ranks"),
        pytest.param({"own": 32, "launcher": 64, "variables": TORCHRUN}, 16, id="pinned in pairs"),
        pytest.param({"own": 2, "variables": TORCHRUN}, 1, id="more ranks than cores"),
        pytest.param({"own": 8, "launcher": 32, "variables": TORCHRUN, "files": {"cpu.max": "12 1"}}, 3, id="limit"),
        pytest.param({"own": 24, "launcher": 64, "variables": SRUN}, 6, id="tasks share a part"),
        pytest.param({"own": 6, "variables": SRUN}, 6, id="pinned tasks"),
        pytest.param({"own": 6, "variables": SRUN | TORCHRUN}, 6, id="both name the same ranks"),
        pytest.param({"own": 24, "variables": SRUN | TORCHRUN | {"SLURM_STEP_TASKS_PER_NODE": "1"}}, 6, id="nested"),
        pytest.param({"variables": SRUN | {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "1"}}, 6, id="2nd"),
        pytest.param({"variables": SRUN | {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "2"}}, 8, id="3rd"),
        pytest.param({"own": 24, "variables": {"SLURM_TASKS_PER_NODE": "4"}}, 24, id="a job without srun"),
        pytest.param({"variables": {"LOCAL_WORLD_SIZE": "", "SLURM_STEP_TASKS_PER_NODE": "?"}}, 64, id="nonsense"),
    ],
)
def test_ranks_divide_only_what_they_share(machine, setting, expected):
    machine(**setting)
    assert cores.cores_per_rank() == expected


@pytest.mark.parametrize(("own", "expected"), [(12, 3), (64, 8)])
def test_a_loader_takes_its_share_and_the_indexer_all(machine, tmp_path, own, expected):
    write_lasot(tmp_path / "lasot", {"cat-1": 3})
    index = indexer.build(tmp_path / "index", tmp_path / "lasot", workers=1)
    machine(own, variables=TORCHRUN)
    assert loader.Loader(index, loader.recipes.siam_rcnn(), samples=1)._executor._workers == expected
    assert worker_count(None) == own
