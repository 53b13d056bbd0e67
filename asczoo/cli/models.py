"""The model that a command scores with."""

from pathlib import Path
from typing import TYPE_CHECKING

from asczoo.errors import ModelError
from asczoo.memory import keep_freed_memory
from asczoo.zoo.pretrained import DEFAULT_MODEL, locate

if TYPE_CHECKING:
    from asczoo.runtime import Runner


def open_runner(reference: str | None, device: str, threads: int | None = None) -> tuple[str, str | Path, "Runner"]:
    """Return the model's full name, where it is stored, and its runner. On the CPU that needs no torch."""
    from asczoo.runtime.loading import default_threads, load

    keep_freed_memory()
    name, place = locate(reference or DEFAULT_MODEL)
    is_file = isinstance(place, Path) and place.is_file()
    if is_file and device not in ("cpu", "auto"):
        raise ModelError(f"{name} is an exported file, which runs on the CPU; leave out --device")
    if not is_file and device != "cpu":
        from asczoo import zoo
        from asczoo.devices import choose_device
        from asczoo.inference import Predictor

        if (chosen := choose_device(device)).type != "cpu":
            return name, place, Predictor(zoo.load(place).to(chosen), threads or default_threads())
    return name, place, load(name, threads)
