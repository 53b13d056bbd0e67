"""How many clips the rule that `finetune` fits calls unknown: of the model's own classes, and of others.

    python benchmarks/unknown.py --esc50 ESC-50

Each draw takes ten of the 40 classes outside ESC-10, with five examples of each from the folds before the scored one.
The other 30 classes of those folds are the background. The table gives the mean of the draws with its standard error.
To choose settings, pass --fold 4.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from few_examples import draw_examples, outside_esc10, percent
from timing import print_table

import asczoo
from asczoo.training import keep_freed_memory
from asczoo.zoo import open_model


def measure(model: asczoo.AudioModel, options: argparse.Namespace, with_background: bool, draw: int) -> list[float]:
    """The figures of one draw, in the order of the table."""
    pool, test = outside_esc10(options.esc50, range(1, options.fold)), outside_esc10(options.esc50, [options.fold])
    own = set(np.random.default_rng(draw).permutation(sorted({clip.label for clip in pool}))[: options.classes])
    examples = draw_examples([clip for clip in pool if clip.label in own], options.examples, draw)
    background = [clip for clip in pool if clip.label not in own] if with_background else None
    tuned = asczoo.finetune(model, examples, background=background, seed=draw)
    scores = asczoo.evaluate(
        tuned, [clip if clip.label in own else replace(clip, label=None, tags=()) for clip in test]
    )
    return [scores.background_rejected, scores.rejected, scores.accuracy, scores.accuracy_with_rule]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--esc50", type=Path, required=True, help="the folder of ESC-50")
    parser.add_argument("--model", default="fused_mobile.general")
    parser.add_argument("--background", nargs="+", choices=["without", "with"], default=["without", "with"])
    parser.add_argument("--classes", type=int, choices=range(2, 40), default=10, metavar="2..39")
    parser.add_argument("--examples", type=int, default=5)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--fold", type=int, choices=range(2, 6), default=5)
    options = parser.parse_args()
    keep_freed_memory()
    model = open_model(options.model)

    def row(kind: str) -> list[str]:
        draws = [measure(model, options, kind == "with", draw) for draw in range(options.draws)]
        return [kind, *map(percent, zip(*draws, strict=True))]

    header = ["Background", "Other classes rejected, %", "Own rejected, %", "Accuracy, %", "Accuracy with the rule, %"]
    print_table(header, map(row, options.background))


if __name__ == "__main__":
    main()
