"""Checking a saved state of any version.

Version 1 left out every option that had its default, and named the tables by their bytes.
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from indexer import FramedexError
from loader.arguments import warn
from loader.running.state import STATE_VERSION, Settings, check_unchanged

_CORRECTED = ("dimp", "keeptrack", "kys", "lwl", "tamos")


def check_state(state: Mapping[str, Any], settings: Settings, strict: bool) -> None:
    """Raise if this is no state that can be read, or, if `strict`, one that was saved with other settings."""
    if not {"epoch", "position", "settings"} <= state.keys():
        raise ValueError(f"expected what state_dict() returns, got a dict with {list(state)}")
    if (version := state.get("version", 1)) > STATE_VERSION:
        raise FramedexError(
            f"This state has version {version}, and this framedex reads up to {STATE_VERSION}. Upgrade it."
        )
    if version == 1:
        warn(_from_version_1(state["settings"], settings, strict))
    elif strict:
        check_unchanged(settings.changes(state["settings"]), _other_generation(state.get("generation"), settings))


def _other_generation(saved: int | None, settings: Settings) -> str:
    if saved is None or saved == settings.generation:
        return ""
    return (
        f"It was saved on another generation, which indexer.open(path, generation={saved}) gives until it is pruned. "
    )


def with_every_option(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return version 1's settings with the defaults that its recipes had. A user's own had those of `cropped`."""
    defaults = json.loads((files(__package__) / "version_1_defaults.json").read_bytes())
    own = defaults.get(saved["recipe"], {"cropped": True})
    options = {**(defaults["cropped"] if own.pop("cropped", False) else {}), **own, **saved["options"]}
    if options.get("negatives") == 0:
        options["nearest_tracks"] = saved["options"].get("nearest_tracks")  # Its default made no difference.
    options = {key: "inf" if value == float("inf") else value for key, value in options.items()}
    return {**saved, "options": options, "replay": {"keep_overlap": False, **saved["replay"]}}


def _from_version_1(saved: Mapping[str, Any], settings: Settings, strict: bool) -> str:
    """Return a warning that says what differs. `strict` refuses what the user changed, but not what framedex did."""
    complete = with_every_option(saved)
    changes, ours = settings.changes(complete), settings.defaults - saved["options"].keys()
    if all(complete["replay"][key] == settings.replay[key] for key in ("split", "where")):
        ours |= {"choice"} if _excludes_the_same(complete["replay"]["exclude"], settings.replay["exclude"]) else set()
    if "datasets" in changes:  # The mining's digest counts the tracks of the chosen datasets.
        ours |= {"mining"}
    if strict:
        check_unchanged({key: reason for key, reason in changes.items() if key not in ours})
    if "choice" in changes.keys() & ours:
        changes["choice"] = "other sequences are chosen, since more is held out of training and less is evaluated"
    if complete["options"].get("negatives") or complete["options"].get("hard_examples"):
        changes["negatives"] = "negatives no longer show the reference's object or its footage"
    if saved["recipe"] in _CORRECTED:
        changes["crops"] = "the crops now follow the original's"
    outcome = f"the samples differ: {'; '.join(changes.values())}" if changes else "no setting differs"
    return f"This state is from framedex 0.1. It keeps its position, and {outcome}. Augmentations are drawn anew."


def _excludes_the_same(saved: Mapping[str, list[str]] | None, current: Mapping[str, list[str]] | None) -> bool:
    """Names now match more loosely, and only those in the split are recorded, so it is enough that both exclude."""
    return (saved is None) == (current is None)
