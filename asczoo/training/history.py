"""What a run remembers: its log, its best weights, and the checkpoint from which it resumes."""

import csv
import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from asczoo.errors import TrainingError
from asczoo.files import atomic_file

CHECKPOINT_FILE, LOG_FILE = "checkpoint.pt", "log.csv"


@dataclass
class History:
    """The course of a run.

    Attributes:
        rows: One an epoch: "epoch", "step", "learning_rate", "loss", each loss term by its class name, and the
            validation figures where there was a validation.
        steps: The steps done.
        best_epoch: The epoch whose weights the model has, if a `monitor` chose them.
        stopped_early: Whether `patience` ran out.
    """

    rows: list[dict[str, float]] = field(default_factory=list)
    steps: int = 0
    best_epoch: int | None = None
    stopped_early: bool = False


class Checkpoints:
    """A run's last good state, in memory and, given a `folder`, on disk. `identity` tells this run from any other."""

    def __init__(self, folder: Path | None, identity: dict[str, Any], writes: bool) -> None:
        self.folder, self.identity, self.writes = folder, identity, writes
        self._saved: bytes | None = None
        if folder and (folder / CHECKPOINT_FILE).exists():
            self._saved = (folder / CHECKPOINT_FILE).read_bytes()

    def last(self) -> dict[str, Any] | None:
        """The state that was saved last, on the CPU."""
        if self._saved is None:
            return None
        try:
            state = torch.load(io.BytesIO(self._saved), map_location="cpu", weights_only=True)
            changed = [name for name, value in self.identity.items() if state["identity"].get(name) != value]
        except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, ValueError) as error:
            raise TrainingError(f"the {CHECKPOINT_FILE} in {self.folder} is damaged or not asczoo's") from error
        if changed:
            raise TrainingError(
                f"{self.folder} holds a run with other {', '.join(changed)}; choose a new folder, or remove that one"
            )
        return state

    def save(self, state: dict[str, Any]) -> None:
        """Replace the checkpoint, all of it or nothing."""
        buffer = io.BytesIO()
        torch.save({**state, "identity": self.identity}, buffer)
        self._saved = buffer.getvalue()
        self._write(CHECKPOINT_FILE, self._saved)

    def log(self, history: History) -> None:
        """Write the history as CSV."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list({name: None for row in history.rows for name in row}))
        writer.writeheader()
        writer.writerows(history.rows)
        self._write(LOG_FILE, text.getvalue().encode())

    def _write(self, name: str, content: bytes) -> None:
        if self.folder and self.writes:
            try:
                with atomic_file(self.folder / name) as scratch:
                    scratch.write_bytes(content)
            except OSError as error:
                raise TrainingError(f"cannot write {self.folder / name}: {error.strerror}") from error
