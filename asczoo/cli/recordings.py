"""What the commands that score recordings share: their options, their files, and how problems are reported."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asczoo.cli.output import print_error, print_json
from asczoo.errors import AudioError

if TYPE_CHECKING:
    from asczoo.runtime import Detections, Embedding, Prediction

    Outcome = Prediction | Detections | Embedding | AudioError

RecordingsArgument = Annotated[list[Path], typer.Argument(help="Audio files, or folders to search for them.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", "-m", help="A zoo name, a saved model, an exported file or hf://org/repo.")
]
ChannelOption = Annotated[int | None, typer.Option(min=0, help="Use this channel alone, counted from 0.")]
ThreadsOption = Annotated[
    int | None, typer.Option(min=1, help="Threads that decode and score. By default, one per core, up to eight.")
]
DeviceOption = Annotated[str, typer.Option(help="cpu, cuda, mps or auto.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace output files that exist.")]


def recording_files(recordings: list[Path]) -> list[Path]:
    """List each file once. A folder is replaced by the audio files under it."""
    paths = []
    for path in recordings:
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            from asczoo.audio.searching import audio_files

            if not (inside := audio_files(path)):
                raise AudioError(f"{path}: there is no audio file in this folder or under it")
            paths += inside
        else:
            paths.append(path)
    return list(dict.fromkeys(paths))


def note(outcome: Outcome) -> str:
    """Return the text of the "note" column for a recording."""
    if isinstance(outcome, AudioError):
        return f"error: {outcome}"
    notes = [flag for flag in ("silent", "unknown") if getattr(outcome, flag, False)]
    if outcome.lost:
        notes.append(f"{sum(end - start for start, end in outcome.lost):.2f} s of audio lost")
    return "; ".join(notes)


def print_outcomes(model: str, outcomes: Mapping[Path, Outcome]) -> None:
    """Print a JSON list with an entry for each recording."""
    entries = ({"error": str(one)} if isinstance(one, AudioError) else one.to_dict() for one in outcomes.values())
    print_json([{"file": str(path), "model": model, **entry} for path, entry in zip(outcomes, entries, strict=True)])


def report_problems(outcomes: Mapping[Path, Outcome]) -> None:
    """Warn of lost audio. If a recording could not be read, say why and end with status 1."""
    from asczoo.audio.loading import warn_of_losses

    for path, outcome in outcomes.items():
        if isinstance(outcome, AudioError):
            print_error(str(outcome))
        else:
            warn_of_losses(str(path), outcome.lost)
    if any(isinstance(outcome, AudioError) for outcome in outcomes.values()):
        raise typer.Exit(1)
