"""`asczoo embed`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asczoo.cli.models import open_runner
from asczoo.cli.output import JsonOption, print_json, print_table, print_text
from asczoo.cli.recordings import (
    ChannelOption,
    DeviceOption,
    ModelOption,
    OverwriteOption,
    RecordingsArgument,
    ThreadsOption,
    note,
    recording_files,
    report_problems,
)
from asczoo.cli.workers import each_file
from asczoo.errors import AudioError, DataError

if TYPE_CHECKING:
    from asczoo.runtime import Embedding
    from asczoo.runtime.embedding_files import EmbeddingRows


def embed(
    recordings: RecordingsArgument,
    model: ModelOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The .npz, .csv or .tsv file to write the embeddings to.")
    ] = None,
    per_window: Annotated[
        bool, typer.Option("--per-window", help="Give an embedding for each window instead of each recording.")
    ] = False,
    hop: Annotated[float | None, typer.Option(help="The distance between two windows, in seconds.")] = None,
    channel: ChannelOption = None,
    threads: ThreadsOption = None,
    device: DeviceOption = "cpu",
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Turn recordings into vectors of features, for search, clustering or your own classifier."""
    import tempfile

    from asczoo.files import check_outputs
    from asczoo.runtime.embedding_files import SUFFIXES, EmbeddingRows

    if output and output.suffix.lower() not in SUFFIXES:
        raise DataError(f"cannot write {output}; its name must end in one of {', '.join(SUFFIXES)}")
    paths = recording_files(recordings)
    name, place, runner = open_runner(model, device, threads)
    check_outputs([output], [place, *paths], overwrite)
    if output:
        output.expanduser().parent.mkdir(parents=True, exist_ok=True)
    # The system's folder for temporary files is often held in memory.
    with tempfile.TemporaryFile(dir=output and output.expanduser().parent) as scratch:
        rows = EmbeddingRows(scratch, [str(path) for path in paths])
        method = partial(runner.embed_each, channel=channel, hop=hop)
        each = method(paths, progress=True, on_windows=rows.add) if per_window else each_file(runner, method, paths)
        outcomes = dict(zip(paths, each, strict=True))
        for number, outcome in enumerate(outcomes.values()):
            if isinstance(outcome, AudioError):
                rows.drop(number)
            elif not per_window:
                rows.add(number, [(0, outcome.duration)], outcome.vector[None])
        if output and len(rows):
            rows.write(output)
        if as_json:
            _print_json(name, outcomes, rows if per_window and not output else None)
        elif len(rows):
            _print_summary(name, outcomes, rows, output)
    report_problems(outcomes)


def _print_json(name: str, outcomes: dict[Path, Embedding | AudioError], windows: EmbeddingRows | None) -> None:
    entries: list[dict[str, Any]] = [
        {"file": str(path), "model": name, **({"error": str(one)} if isinstance(one, AudioError) else one.to_dict())}
        for path, one in outcomes.items()
    ]
    for block in windows.blocks() if windows else ():
        for number, (start, end), vector in block.tolist():
            entries[number].setdefault("windows", []).append({"start": start, "end": end, "embedding": vector.tolist()})
    print_json(entries)


def _print_summary(
    name: str, outcomes: dict[Path, Embedding | AudioError], rows: EmbeddingRows, output: Path | None
) -> None:
    found = [(number, *item) for number, item in enumerate(outcomes.items())]
    print_table(
        ["file", "seconds", "embeddings", "note"],
        [
            (path, f"{one.duration:.1f}", rows.counts[number], note(one))
            for number, path, one in found
            if not isinstance(one, AudioError)
        ],
    )
    fate = f"They are in {output}." if output else "To keep them, add --output embeddings.npz or --json."
    print_text(f"\n{name} gave embeddings of the shape ({len(rows)}, {rows.features}). {fate}")
