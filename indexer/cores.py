"""How many cores this process may use, and its share of them if the machine runs several ranks."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import loky

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Return the cores that the process's affinity and its cgroups' CPU limits allow."""
    return min([loky.cpu_count(), *_cgroup_limits()])


def cores_per_rank() -> int:
    """Return this rank's share of the usable cores, which is at least 1.

    Only what the machine's ranks have together is divided, so a rank that is pinned to its own cores keeps them.
    """
    step_tasks = _slurm_tasks_here()
    ranks = _count("LOCAL_WORLD_SIZE") or step_tasks or 1
    if ranks == 1:
        return usable_cores()
    together = (step_tasks and _count("SLURM_CPUS_ON_NODE")) or _cores_with_launcher()
    return max(min(usable_cores(), min([together, *_cgroup_limits()]) // ranks), 1)


def _count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _slurm_tasks_here() -> int:
    """Return how many tasks `srun` started on this machine, or 0. The job's own count would include unstarted ones."""
    with suppress(KeyError, ValueError, IndexError):
        counts = []
        for group in os.environ["SLURM_STEP_TASKS_PER_NODE"].split(","):  # "4(x2),3" means 4, 4 and 3.
            tasks, _, machines = group.removesuffix(")").partition("(x")
            counts += [int(tasks)] * int(machines or 1)
        return counts[_count("SLURM_NODEID")]
    return 0


def _cores_with_launcher() -> int:
    """Return the cores of this process and its parent together. A launcher that pins its ranks keeps them all."""
    if hasattr(os, "sched_getaffinity"):
        with suppress(OSError):
            return len(os.sched_getaffinity(0) | os.sched_getaffinity(os.getppid()))
    return os.cpu_count() or 1


def _cgroup_limits() -> Iterator[int]:
    """Yield the limit, in cores, of each cgroup around the process. loky reads only the outermost one."""
    try:
        memberships = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, path in memberships:
        if not controllers:  # version 2
            mount, names = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # A container hides the groups above it, and "max" is no limit.
                quota, period = (int(word) for name in names for word in (mount / group / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)
