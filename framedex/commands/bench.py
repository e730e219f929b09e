"""`framedex bench`."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from framedex.arguments import (
    IndexPath,
    LoadedDatasets,
    LoadedSplits,
    Overwrite,
    RecipeName,
    RecipeOptions,
    Roots,
    Snapshot,
    roots_from,
)
from framedex.terminal import counted, show, show_table

if TYPE_CHECKING:
    from framedex.bench.bottleneck import Measurements
    from framedex.bench.comparing import Comparison

_REPEATS_WORTH_A_NOTE = 0.1


def bench(
    path: IndexPath,
    name: RecipeName = None,
    options: RecipeOptions = None,
    workers: Annotated[
        list[int] | None,
        typer.Option(min=1, metavar="N...", help="Worker counts to try besides 1; by default 2, 4... up to the cores."),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to time each worker count.")] = 3,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Samples per batch.")] = 8,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="Where batches go, such as cuda. They are compared with the CPU's.")
    ] = "cpu",
    record: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only write a check of the device that runs with torch and NumPy alone."),
    ] = None,
    force: Overwrite = False,
    datasets: LoadedDatasets = None,
    splits: LoadedSplits = None,
    roots: Roots = None,
    snapshot: Snapshot = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Time a recipe on this machine, and say what limits it."""
    if not 0 < seconds < math.inf:
        raise typer.BadParameter(f"give a time above 0, not {seconds}", param_hint="--seconds")
    if record and (as_json or device != "cpu"):
        raise typer.BadParameter("it times nothing, so leave out --device and --json", param_hint="--record")

    import indexer
    from framedex.bench.bottleneck import verdict
    from framedex.bench.device_check import DeviceCheck
    from framedex.bench.measuring import benchmark
    from framedex.recipes import choose_recipe

    index = indexer.open(path, roots=roots_from(roots), snapshot=snapshot)
    recipe, datasets = choose_recipe(index, name, options or (), datasets, splits)
    check = DeviceCheck(index, recipe, batch_size, datasets, splits)
    if record:
        check.record(record, force)
        show(
            f"Wrote {record}, {record.stat().st_size / 1e6:,.1f} MB. On a machine with a GPU, run: python {record.name}"
        )
        return
    measured = benchmark(
        index,
        recipe,
        workers=workers or (),
        seconds=seconds,
        batch_size=batch_size,
        device=device,
        datasets=datasets,
        split=splits,
    )
    compared = None if measured.device == "cpu" else check.run(device, seconds)
    if as_json:
        found = {
            "decodes": measured.decodes,
            "verdict": verdict(measured),
            "comparison": compared and _as_data(compared),
        }
        typer.echo(json.dumps(asdict(measured) | found, indent=2))
    else:
        files, cores = "packed" if measured.packed else "loose", counted(measured.cores, "core")
        show(f"{measured.recipe} from {files} files to {measured.device}, in batches of {batch_size}, on {cores}")
        for section in (_show_throughput, _show_stages, _show_cost):
            show()
            section(measured)
        for line in ("", verdict(measured), *(("", *compared.lines()) if compared else ())):
            show(line)
    if compared and compared.mismatches:
        raise typer.Exit(1)


def _as_data(compared: "Comparison") -> dict[str, Any]:
    data: dict[str, Any] = asdict(compared) | {"mismatches": compared.mismatches}
    for each in data["differences"]:
        each["largest"] = None if math.isinf(each["largest"]) else each["largest"]  # JSON has no infinity.
    return data


def _show_throughput(measured: "Measurements") -> None:
    header, alone = ("workers", "samples/s", "speed-up", "waiting for the disk"), measured.throughput[0].samples_per_s
    rows = [
        (str(run.workers), f"{run.samples_per_s:,.1f}", f"{run.samples_per_s / alone:.2f}", f"{run.disk_share:.0%}")
        for run in measured.throughput
    ]
    show_table(header, rows, numeric=header)


def _show_stages(measured: "Measurements") -> None:
    header = ("one worker", "ms/sample", "share")
    rows = [(stage, f"{time * 1e3:.3f}", f"{measured.share(stage):.0%}") for stage, time in measured.stages_s.items()]
    show_table(header, rows, numeric=header[1:])


def _show_cost(measured: "Measurements") -> None:
    show(f"A sample reads {measured.bytes_read / 1e3:,.1f} kB and opens {measured.files_opened:.2f} files.")
    unit = f", or {measured.decodes:.2f} decodes of {measured.decode_s * 1e3:.2f} ms" if measured.decode_s else ""
    show(f"It costs {measured.cpu_s * 1e3:.2f} ms of CPU time{unit}.")
    if measured.repeated_share >= _REPEATS_WORTH_A_NOTE:
        show(f"{measured.repeated_share:.0%} of the frames were repeats, so the page cache may flatter reading.")
