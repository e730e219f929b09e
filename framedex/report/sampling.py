"""What a recipe would draw from an index. It plans samples and reads no image."""

import warnings
from dataclasses import dataclass

import polars as pl

from framedex.report.charts import Chart, frame_histogram
from framedex.report.thumbnails import spread
from indexer import FramedexError, Index
from indexer.splits import require_known
from loader.choose.catalog import NoUsableTrack, TrackLosses
from loader.choose.selection import Choice
from loader.choose.several import SeveralObjects
from loader.recipe import Recipe
from loader.running.stages import Stages

_SAMPLES, _FEWEST_SAMPLES = 10_000, 100
_MOST_OBJECTS_LOOKED_AT = 1_000_000


@dataclass(frozen=True)
class Sampling:
    """`unusable` gives the reason for each dataset that the recipe refuses."""

    recipe: Recipe
    splits: list[str] | None
    unusable: dict[str, str]
    tracks: list[Chart]
    charts: list[Chart]
    warnings: list[str]


@dataclass(frozen=True)
class _Trial:
    stages: Stages
    plan: pl.DataFrame
    warnings: list[str]


@dataclass(frozen=True)
class _Refusal:
    reason: str
    losses: dict[str, TrackLosses]


def sampling_of(index: Index, recipe: Recipe, datasets: list[str], splits: list[str] | None) -> Sampling:
    require_known(index, index.datasets, splits or ())  # That is the user's mistake, and no fault of each dataset.
    trial = _attempt(index, recipe, datasets, splits)
    # Each dataset that yields nothing is tried alone, to learn whether it is at fault.
    drawn = set(trial.plan["dataset"]) if isinstance(trial, _Trial) else set()
    alone = {name: _attempt(index, recipe, [name], splits) for name in datasets if name not in drawn}
    refusals = {name: outcome for name, outcome in alone.items() if isinstance(outcome, _Refusal)}
    unusable = {name: refusal.reason for name, refusal in refusals.items()}
    lost = [chart for refusal in refusals.values() for chart in _tracks(refusal.losses)]
    if not (usable := [name for name in datasets if name not in refusals]):
        return Sampling(recipe, splits, unusable, lost, charts=[], warnings=[])
    if refusals:
        trial = _attempt(index, recipe, usable, splits)
    if isinstance(trial, _Refusal):
        raise FramedexError(trial.reason)
    tracks = _tracks(trial.stages.catalog.track_losses()) + lost
    charts = [chart for chart in (_mix(trial, usable), _gaps(trial.plan)) if chart.total]
    return Sampling(recipe, splits, unusable, tracks, charts, trial.warnings)


def _attempt(index: Index, recipe: Recipe, datasets: list[str], splits: list[str] | None) -> _Trial | _Refusal:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            samples = _SAMPLES if recipe.training else None
            stages = Stages(index, recipe, Choice(datasets, splits), samples, seed=0)
        except NoUsableTrack as error:
            has_tracks = any(loss.tracks for loss in error.losses.values())
            return _Refusal("None of its tracks is kept." if has_tracks else "It has no tracks.", error.losses)
        except (FramedexError, ValueError) as error:
            return _Refusal(str(error), {})
    return _Trial(stages, _plan(stages), [str(warning.message) for warning in caught])


def _plan(stages: Stages) -> pl.DataFrame:
    """As `Loader.plan`, but spread over the epoch, since an evaluation goes through the datasets in order."""
    return stages.choose(0, spread(stages.samples, _samples_to_plan(stages))).describe()


def _samples_to_plan(stages: Stages) -> int:
    """Plan fewer where each sample looks at every object of a crowded sequence."""
    if not isinstance(stages.sampler, SeveralObjects):
        return _SAMPLES
    sequences = stages.catalog.sequences
    crowd = int((sequences.track_stop - sequences.track_start).max(initial=1))
    return min(max(_MOST_OBJECTS_LOOKED_AT // crowd, _FEWEST_SAMPLES), _SAMPLES)


def _mix(trial: _Trial, datasets: list[str]) -> Chart:
    samples = trial.plan.unique("sample", keep="first")["dataset"]
    note = f"The datasets of {len(samples):,} planned samples"
    return Chart.of_parts("Dataset mix", note, [(name, int((samples == name).sum())) for name in datasets])


def _gaps(plan: pl.DataFrame) -> Chart:
    references, targets = plan.lazy().filter(role="reference", slot=0), plan.lazy().filter(role="target")
    pairs = targets.join(references, on=["sample", "dataset", "sequence"], suffix="_of_reference")
    gaps = pairs.select((pl.col("frame") - pl.col("frame_of_reference")).abs())
    return frame_histogram("Frame gaps", "Targets by their distance in frames from the first reference", gaps)


def _tracks(losses: dict[str, TrackLosses]) -> list[Chart]:
    charts = []
    for name, (total, removed) in losses.items():
        bars = [("kept", total - sum(removed.values())), *((why, count) for why, count in removed.items() if count)]
        charts.append(Chart(f"Tracks of {name}", "Those kept, and the rest by the first rule they fail", bars, total))
    return [chart for chart in charts if chart.total]
