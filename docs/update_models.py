"""Measure every model of the zoo, and rewrite the table in docs/models.md and the catalog of `asczoo list`.

Run `python docs/update_models.py` after adding a factory or weights.
"""

import json
import re
from pathlib import Path

import torch

import asczoo
from asczoo.cli.list_models import CATALOG, HEADER, cells
from asczoo.zoo.pretrained import weights_of
from asczoo.zoo.registry import REGISTRY

PAGE = Path(__file__).with_name("models.md")


def measure(name):
    model = asczoo.create(name)
    spectrogram = model.spectrogram(torch.zeros(1, model.clip_samples))
    report = asczoo.audit(model.network, spectrogram)
    return {
        "name": name,
        "family": REGISTRY[name].factory.__module__.rpartition(".")[2],
        "task": model.task,
        "sample_rate": model.sample_rate,
        "clip_seconds": model.clip_seconds,
        "input_shape": spectrogram.shape[1:],
        "params": report.params,
        "macs": report.macs,
        "weights": weights_of(name),
        "licenses": {tagged: asczoo.create(tagged).card.license for tagged in weights_of(name)},
    }


def generate():
    """Each generated file, with the text that it should have."""
    models = [measure(name) for name in asczoo.list_models() if REGISTRY[name].factory.__module__.startswith("asczoo.")]
    rows = [(f"[`{model['name']}`](models/{model['family']}.md)", *cells(model)[1:]) for model in models]
    alignment = ["--:" if column in ("parameters", "MACs") else "---" for column in HEADER]
    table = "".join(f"| {' | '.join(row)} |\n" for row in (HEADER, alignment, *rows))
    return {
        CATALOG: "[\n" + ",\n".join(map(json.dumps, models)) + "\n]\n",
        PAGE: re.sub(r"(?s)(<!-- table[^\n]*\n\n).*?(\n<!-- end)", rf"\g<1>{table}\g<2>", PAGE.read_text("utf-8")),
    }


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_text(text, "utf-8")
