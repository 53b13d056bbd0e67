"""Float against INT8: accuracy on ESC-50 fold 5 and stored bytes, with calibration alone on folds 1 to 4.

python benchmarks/quantization.py --data ESC-50/ [MODEL ...]

By default it takes every bundled classifier. Each is scored on the clips of the classes that it knows.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from timing import print_table

import asczoo
from asczoo.data import esc50
from asczoo.zoo import open_model
from asczoo.zoo.pretrained import WEIGHTS


def measure(name, model, data, folder):
    training, test = ([c for c in esc50(data, folds) if c.label in model.labels] for folds in ((1, 2, 3, 4), (5,)))
    small = asczoo.quantize(model, training)
    exported = asczoo.export(small, folder / "model.onnx", test, overwrite=True)
    exact, rounded = asczoo.evaluate(model, test), asczoo.evaluate(small, test)
    changed = exact.probabilities.argmax(1) != rounded.probabilities.argmax(1)
    return [
        name,
        len(test),
        *(f"{scores.accuracy:.2%}" for scores in (exact, rounded, exported.evaluation)),
        changed.sum(),
        f"{exact.log_loss:.3f} / {rounded.log_loss:.3f}",
        *(f"{asczoo.audit(each).param_bytes:,}" for each in (model, small)),
        f"{exported.file_bytes:,}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of ESC-50")
    parser.add_argument("models", nargs="*", default=list(WEIGHTS), help="zoo names or saved models")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    opened = {name: open_model(name) for name in arguments.models}
    models = {
        name: model for name, model in opened.items() if model.task == "classification" and not model.quantization
    }
    header = ["model", "clips", "float", "INT8", "INT8 ONNX file", "answers changed", "log loss, float / INT8"]
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, model, arguments.data, Path(folder)) for name, model in models.items()]
    print_table([*header, "float bytes", "INT8 bytes", "ONNX file bytes"], rows)


if __name__ == "__main__":
    main()
