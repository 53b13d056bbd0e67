"""Tiny acoustic scene classifiers and sound event detectors for PyTorch.

Public names load on first use, so that `import asczoo` and `asczoo --help` do not wait for torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "AsczooError": "errors",
    "AudioModel": "model",
    "Budget": "complexity",
    "BudgetExceeded": "errors",
    "Clip": "data.clip",
    "DCASE2022": "complexity",
    "DCASE2024": "complexity",
    "DCASE2025": "complexity",
    "Event": "events",
    "LogMel": "frontend",
    "Prediction": "inference.prediction",
    "Predictor": "inference.predictor",
    "audit": "complexity",
    "create": "zoo",
    "evaluate": "training.evaluation",
    "export": "deployment",
    "finetune": "training.finetuning",
    "fit": "training.loop",
    "import_dcase_baseline": "zoo.dcase_baseline",
    "list_models": "zoo",
    "load": "zoo",
    "load_audio": "audio",
    "predict": "inference.scoring",
    "push_to_hub": "zoo.hub",
    "quantize": "training.quantizing",
    "register": "zoo",
    "save": "zoo",
    "train": "training.recipes",
}
_PACKAGES = ("audio", "augment", "blocks", "data", "errors", "metrics", "networks", "training")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"asczoo.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'asczoo' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"asczoo.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
