"""What a benchmark measured, and what follows from it."""

from dataclasses import dataclass

_NEARLY_ALL = 0.9
_SHARE_OF_A_SLOW_DISK = 0.25  # From a warm cache, reading takes a few hundredths of the time.


@dataclass(frozen=True)
class Throughput:
    """`disk_share` is the share of their loading time that the workers spent reading, or waiting for a read."""

    workers: int
    samples: int
    samples_per_s: float
    disk_share: float


@dataclass(frozen=True)
class Measurements:
    """`throughput` starts with one worker, and the figures per sample are that run's.

    `stages_s` is a sample's seconds by the clock in each stage, and `cpu_s` is its CPU time in the whole process.
    `decode_s` is the CPU time of one plain decode of a frame, or None if the recipe decodes nothing.
    `repeated_share` is the share of the frames, over all runs, that an earlier sample had read.
    `decodes_video` says that frames came from video files. The plain decode is then that of their packed JPEG.
    """

    recipe: str
    device: str
    batch_size: int
    cores: int
    packed: bool
    crops_jpegs: bool
    throughput: list[Throughput]
    stages_s: dict[str, float]
    cpu_s: float
    decode_s: float | None
    bytes_read: float
    files_opened: float
    repeated_share: float
    decodes_video: bool = False

    @property
    def decodes(self) -> float | None:
        return self.cpu_s / self.decode_s if self.decode_s else None

    def share(self, stage: str) -> float:
        return self.stages_s[stage] / sum(self.stages_s.values())


def verdict(measured: Measurements) -> str:
    """Say whether the disk, the CPU or the device limits the loader, and what to do about it."""
    best = max(measured.throughput, key=lambda run: run.samples_per_s)
    if measured.decodes_video:
        return (
            "Decoding video is the limit, since each frame needs those from its key frame on. "
            "Run `framedex pack`, which stores the frames as JPEGs."
        )
    # Off the CPU, one thread finishes every worker's batches.
    if measured.device != "cpu" and measured.stages_s["device"] * best.samples_per_s >= _NEARLY_ALL:
        return f"The work on {measured.device} cannot keep up with the workers: try a larger batch size."
    if best.disk_share >= _SHARE_OF_A_SLOW_DISK:
        remedy = "move the index" if measured.packed else "run `framedex pack`, or move the data"
        waiting = f"Even with reading ahead, the workers wait for it {best.disk_share:.0%} of their time"
        return f"The disk is the limit. {waiting}: {remedy} to faster storage."
    return f"The CPU is the limit. {_where_the_cpu_goes(measured, best)}."


def _where_the_cpu_goes(measured: Measurements, best: Throughput) -> str:
    enough = next(run.workers for run in measured.throughput if run.samples_per_s >= _NEARLY_ALL * best.samples_per_s)
    if enough < min(measured.throughput[-1].workers, measured.cores):
        return (
            f"Throughput stops growing at workers={enough} although there are {measured.cores} cores: check whether "
            "other programs are using them, and if not, try a larger batch size or more processes with fewer workers"
        )
    stage = max(measured.stages_s.keys() - {"reading"}, key=measured.share)
    name = "Device work" if stage == "device" else stage.capitalize()
    return f"{name} takes {measured.share(stage):.0%} of a sample's time: {_remedy(measured, stage)}"


def _remedy(measured: Measurements, stage: str) -> str:
    more = "try more workers" if measured.throughput[-1].workers < measured.cores else "use more cores"
    if stage == "decoding" and measured.crops_jpegs and not measured.packed:
        return "run `framedex pack`, so that a crop need not pass over the rest of its file"
    if stage == "device" and measured.device == "cpu":
        return f"move it to a GPU with --device cuda, or {more}"
    return {
        "planning": "it runs in one thread, so spread the training over more processes",
        "decoding": f"{more}, or store smaller frames",
        "transforming": f"{more}, or ask for smaller outputs or less augmentation",
        "device": "try a larger batch size",
    }[stage]
