"""A pruned model against its original and against a narrow network, on ESC-50 fold 5, with recovery on folds 1 to 4.

python benchmarks/pruning.py bc_pacn_64.esc50 --data ESC-50/
python benchmarks/pruning.py fused_mobile.esc50 --data ESC-50/ --max-bytes 64000 --max-macs 6000000 --narrow-steps 4000

The budget is DCASE2024 unless limits are given. The narrow network is the widest of the model's family that fits. The
`esc` recipe trains it from random weights. Choose its steps so that it takes at least as long as `prune`.
"""

import argparse
import tempfile
import time

import torch
from timing import print_table

import asczoo
from asczoo.data import esc50
from asczoo.errors import ModelError
from asczoo.training import keep_freed_memory

INT8_EPOCHS = 2


def row(name, model, seconds, budget, training, test):
    stored = asczoo.quantize(model, training)
    report = asczoo.audit(stored, budget=budget)
    forms = model, stored, asczoo.quantize(model, training, epochs=INT8_EPOCHS)
    accuracies = (f"{asczoo.evaluate(each, test).accuracy:.2%}" for each in forms)
    return [name, f"{report.param_bytes:,}", f"{report.macs:,}", report.fits, *accuracies, round(seconds)]


def widest_that_fits(model, budget):
    for width in range(model.origin.arguments["width"], 0, -1):
        try:
            narrow = asczoo.create(model.origin.name, **model.origin.arguments | {"width": width})
        except ModelError:
            continue
        if asczoo.audit(narrow, budget=budget, precision="int8").fits:
            return width
    raise SystemExit("no width of this family fits")


def train_narrow(model, width, steps, data):
    """The trained model, and the CPU seconds that its recipe took."""
    start, mels = time.process_time(), model.frontend.mels
    with tempfile.TemporaryDirectory() as folder:
        narrow = asczoo.train("esc", data, folder, model=model.origin.name, mels=mels, width=width, steps=steps)
    return narrow, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the name of bundled ESC-50 weights")
    parser.add_argument("--data", required=True, help="the folder of ESC-50")
    parser.add_argument("--max-bytes", type=int)
    parser.add_argument("--max-macs", type=int)
    parser.add_argument("--narrow-steps", type=int, help="also train a narrow network for so many steps")
    parser.add_argument("--output", help="a folder to save the pruned model in")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    has_limits = arguments.max_bytes or arguments.max_macs
    budget = asczoo.Budget(arguments.max_bytes, arguments.max_macs) if has_limits else asczoo.DCASE2024
    training, test = (esc50(arguments.data, folds) for folds in ((1, 2, 3, 4), (5,)))
    model, start = asczoo.create(arguments.model), time.process_time()
    small = asczoo.prune(model, training, budget)
    models = [(arguments.model, model, 0), ("pruned", small, time.process_time() - start)]
    print(small.card.recipe, flush=True)
    if arguments.output:
        asczoo.save(small, arguments.output)
    if arguments.narrow_steps:
        width = widest_that_fits(model, budget)
        models.append((f"width {width}", *train_narrow(model, width, arguments.narrow_steps, arguments.data)))
    header = ["model", "INT8 bytes", "MACs", "fits", "float", "INT8", f"INT8, epochs={INT8_EPOCHS}", "CPU seconds"]
    print_table(header, (row(*each, budget, training, test) for each in models))


if __name__ == "__main__":
    main()
