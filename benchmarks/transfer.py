"""Five recordings a class: fine-tuning against training from scratch and against MFCCs with logistic regression.

    python benchmarks/transfer.py --data ESC-50 --run runs/forty

It pre-trains fused_mobile on 40 classes of ESC-50, once, in the run's folder. The other ten are every fifth class by
ESC-50's numbers. Each draw takes five clips a class from folds 1 to 3. `finetune`'s defaults were chosen on
folds 1 to 4.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import scipy.fft
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table

import asczoo
from asczoo.data import decode_clips, esc50

NEW = (
    "dog",
    "cat",
    "rain",
    "water_drops",
    "crying_baby",
    "footsteps",
    "door_wood_knock",
    "washing_machine",
    "helicopter",
    "train",
)


def five_of_each(data: Path, draw: int) -> list[asczoo.Clip]:
    clips = esc50(data, (1, 2, 3))
    shuffled = [clips[index] for index in np.random.default_rng(draw).permutation(len(clips))]
    return [clip for label in NEW for clip in [clip for clip in shuffled if clip.label == label][:5]]


def mfcc_statistics(clips: list[asczoo.Clip]) -> np.ndarray:
    """The mean and deviation of 20 coefficients and of their slopes."""
    frontend = asczoo.LogMel(16_000, fft_size=512, window_size=400, hop_size=160, mels=40, deltas=True)
    maps = (frontend(torch.tensor(samples)[None])[0].numpy() for samples in decode_clips(clips, 16_000))
    cepstra = (scipy.fft.dct(log_mel, axis=1, norm="ortho")[:, :20] for log_mel in maps)
    return np.array([np.append(cepstrum.mean(axis=2), cepstrum.std(axis=2)) for cepstrum in cepstra])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--run", type=Path, required=True)
    parser.add_argument("--fold", type=int, default=5)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    if not (options.run / "model").exists():
        asczoo.train("esc", options.data, options.run, without=NEW, folds=(1, 2, 3), test_fold=4, steps=3500)
    pretrained = asczoo.load(options.run / "model")
    test = [clip for clip in esc50(options.data, [options.fold]) if clip.label in NEW]

    def finetuned(model: asczoo.AudioModel, clips: list[asczoo.Clip]) -> float:
        return asczoo.evaluate(asczoo.finetune(model, clips), test).accuracy

    def with_mfccs(clips: list[asczoo.Clip]) -> float:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        classifier.fit(mfcc_statistics(clips), [clip.label for clip in clips])
        return classifier.score(mfcc_statistics(test), [clip.label for clip in test])

    torch.manual_seed(0)
    untrained = asczoo.create(pretrained.origin.name, **pretrained.origin.arguments)
    methods = {
        "`finetune`, pre-trained on 40 other classes": lambda clips: finetuned(pretrained, clips),
        "`finetune`, from random weights": lambda clips: finetuned(untrained, clips),
        "MFCCs and logistic regression": with_mfccs,
    }
    rows = []
    for name, method in methods.items():
        start = time.perf_counter()
        accuracies = [100 * method(five_of_each(options.data, draw)) for draw in range(options.draws)]
        each = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        rows.append(
            [name, f"{statistics.mean(accuracies):.1f}", each, f"{(time.perf_counter() - start) / options.draws:.0f}"]
        )
    print_table(["Method", "Accuracy, %", "By draw", "Seconds a draw"], rows)


if __name__ == "__main__":
    main()
