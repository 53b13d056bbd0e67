"""A model as a folder: `model.safetensors`, `config.json` and `README.md`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from asczoo.errors import CheckpointError
from asczoo.files import atomic_folder
from asczoo.frontend import LogMel
from asczoo.model import AudioModel, Card
from asczoo.zoo.card import render_card
from asczoo.zoo.registry import build

FORMAT_VERSION = 1
WEIGHTS_FILE, CONFIG_FILE, CARD_FILE = FILES = ("model.safetensors", "config.json", "README.md")


def save(model: AudioModel, folder: str | Path, overwrite: bool = False) -> Path:
    """Write a model to `folder`, all of it or nothing. A model that is already there is kept unless `overwrite`."""
    folder = Path(folder)
    config = describe(model)
    check_destination(folder, overwrite)
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    try:
        with atomic_folder(folder) as scratch:
            (scratch / WEIGHTS_FILE).write_bytes(safetensors.torch.save(tensors))
            (scratch / CONFIG_FILE).write_text(json.dumps(config, indent=1, ensure_ascii=False) + "\n", "utf-8")
            (scratch / CARD_FILE).write_text(render_card(model), "utf-8")
    except OSError as error:
        raise CheckpointError(f"cannot save to {folder}: {error.strerror}") from error
    return folder


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder in which saving would destroy something."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or names - set(FILES):
        raise CheckpointError(f"{folder} holds other things than a model; choose a new folder")
    if names and not overwrite:
        raise CheckpointError(f"{folder} already holds a model; choose another folder, or ask to overwrite it")


def describe(model: AudioModel) -> dict[str, Any]:
    """The content of `config.json`."""
    if model.origin is None:
        raise CheckpointError(
            "only a model from a registered factory can be saved; put @asczoo.register on its function"
        )
    return {
        "format_version": FORMAT_VERSION,
        "factory": model.origin.name,
        "arguments": {name: value for name, value in model.origin.arguments.items() if name != "labels"},
        "frontend": model.frontend.settings if isinstance(model.frontend, LogMel) else None,
        "sample_rate": model.sample_rate,
        "resampler": model.resampler,
        "clip_seconds": model.clip_seconds,
        "task": model.task,
        "labels": model.labels,
        "quantization": model.quantization,
        "decoding": model.decoding,
        "card": dataclasses.asdict(model.card),
    }


def load_folder(folder: Path) -> AudioModel:
    """Load the checkpoint in `folder`, strictly and in eval mode."""
    if not (folder / CONFIG_FILE).is_file():
        raise CheckpointError(f"{folder} is not an asczoo model: it has no {CONFIG_FILE}")
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    if config["format_version"] > FORMAT_VERSION:
        raise CheckpointError(f"{folder} has format {config['format_version']}; upgrade asczoo to load it")
    arguments = config["arguments"]
    if "frontend" in arguments and config["frontend"]:
        arguments["frontend"] = config["frontend"]
    with torch.random.fork_rng(devices=[]):
        model = build(config["factory"], config["labels"], arguments)
    if config["frontend"]:
        model.frontend = LogMel(**config["frontend"])
    model.sample_rate, model.resampler = config["sample_rate"], config["resampler"]
    model.clip_seconds, model.decoding, model.card = config["clip_seconds"], config["decoding"], Card(**config["card"])
    model.load_state_dict(safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes()), assign=True)
    return model.eval()
