"""Macro accuracy on new classes from five examples of each, with frozen embeddings and through `finetune`.

    python benchmarks/transfer.py --esc50 ESC-50 --tasks urban/ digits/ --yamnet yamnet.tflite

A task is a folder with train/ and test/. Of ESC-50 it takes the 40 classes outside ESC-10, with examples from folds 1
to 4, and scores fold 5. "Frozen" is scikit-learn's logistic regression on standardised embeddings, which are means over
a recording's windows without its pauses. Every method gets the same examples. The table gives the mean of the draws
with its standard error. To choose settings, pass --development, which never reads a test part or fold 5.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import scipy.fft
import torch
from few_examples import draw_examples, outside_esc10, percent
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_table

import asczoo
from asczoo.audio import load_audio
from asczoo.audio.windows import adjacent_windows
from asczoo.data import load_clips, split_clips
from asczoo.runtime.decisions import PAUSE_RATIO
from asczoo.training import keep_freed_memory
from asczoo.training.general.teacher import Teacher
from asczoo.zoo import open_model

RATE = 16_000
ESC = "ESC-50, 40 classes"
MFCC_FRONTEND = asczoo.LogMel(RATE, fft_size=512, window_size=400, hop_size=160, mels=40, deltas=True)

Clips = list[asczoo.Clip]
#: From the examples and the clips to score, to the macro accuracy.
Method = Callable[[Clips, Clips], float]


def windows_with_sound(samples: np.ndarray, size: int) -> np.ndarray:
    """Windows side by side, without those that are 30 dB under the loudest."""
    windows = adjacent_windows(samples, size)
    return windows[windows.std(axis=1) >= PAUSE_RATIO * windows.std(axis=1).max()]


def mfcc_statistics(path: Path) -> np.ndarray:
    """The mean and deviation of 20 coefficients and of their slopes."""
    log_mel = MFCC_FRONTEND(torch.from_numpy(load_audio(path, RATE))[None])[0].numpy()
    cepstrum = scipy.fft.dct(log_mel, axis=1, norm="ortho")[:, :20]
    return np.append(cepstrum.mean(axis=2), cepstrum.std(axis=2))


def yamnet_embedding(teacher: Teacher, path: Path, power: float = 1.0) -> np.ndarray:
    windows = windows_with_sound(load_audio(path, RATE), 15_600)
    return np.mean([teacher(window)[1] ** power for window in windows], axis=0)


@torch.no_grad()
def model_embedding(model: asczoo.AudioModel, path: Path) -> np.ndarray:
    windows = windows_with_sound(load_audio(path, model.sample_rate, resampler=model.resampler), model.clip_samples)
    return model.eval().embed(torch.from_numpy(windows)).mean(dim=0).numpy()


def frozen(embed: Callable[[Path], np.ndarray]) -> Method:
    embed = cache(embed)

    def score(examples: Clips, test: Clips) -> float:
        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        classifier.fit([embed(clip.path) for clip in examples], [clip.label for clip in examples])
        answers = classifier.predict([embed(clip.path) for clip in test])
        return balanced_accuracy_score([clip.label for clip in test], answers)

    return score


def finetuned(model: asczoo.AudioModel, examples: Clips, test: Clips) -> float:
    # With so few examples the final weights are trained on all of them anyway, so this only skips the report.
    return asczoo.evaluate(asczoo.finetune(model, examples, validation=0), test).macro_accuracy


def methods(options: argparse.Namespace) -> Iterator[tuple[str, Method, bool]]:
    """Each method's name, the method, and whether its model was trained on the classes of ESC-50."""
    if "mfcc" in options.methods:
        yield "MFCC statistics", frozen(mfcc_statistics), False
    if "yamnet" in options.methods and options.yamnet:
        embed = partial(yamnet_embedding, Teacher(options.yamnet))
        yield "YAMNet, frozen", frozen(embed), False
        # Its embedding is sparse, with a few large values, and serves much better after a square root.
        yield "YAMNet's square root, frozen", frozen(partial(embed, power=0.5)), False
    for name in options.models if {"frozen", "finetune"} & set(options.methods) else ():
        model = open_model(name)
        has_heard = model.card.label_set == "ESC-50"
        if "frozen" in options.methods:
            yield f"`{name}`, frozen", frozen(partial(model_embedding, model)), has_heard
        if "finetune" in options.methods:
            yield f"`{name}`, `finetune`", partial(finetuned, model), has_heard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    kinds = ["mfcc", "yamnet", "frozen", "finetune"]
    parser.add_argument("--esc50", type=Path, help="the folder of ESC-50")
    parser.add_argument("--tasks", type=Path, nargs="*", default=[], help="folders with train/ and test/")
    parser.add_argument("--yamnet", type=Path, help="YAMNet's .tflite file")
    parser.add_argument("--models", nargs="*", default=["fused_mobile.general", "fused_mobile.esc50"])
    parser.add_argument("--methods", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--examples", type=int, default=5)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--development", action="store_true", help="score fold 4, and half of each train part")
    options = parser.parse_args()
    keep_freed_memory()
    tasks: dict[str, tuple[Clips, Clips]] = {}
    for folder in options.tasks:
        pool = load_clips(folder, "train")
        tasks[folder.name] = split_clips(pool, 0.5) if options.development else (pool, load_clips(folder, "test"))
    if options.esc50:
        fold = 4 if options.development else 5
        tasks[ESC] = outside_esc10(options.esc50, range(1, fold)), outside_esc10(options.esc50, [fold])
    if not tasks:
        parser.error("give --esc50 or --tasks")

    def cell(method: Method, pool: Clips, test: Clips) -> str:
        return percent([method(draw_examples(pool, options.examples, draw), test) for draw in range(options.draws)])

    rows = (
        [name, *("trained on them" if has_heard and task == ESC else cell(method, *tasks[task]) for task in tasks)]
        for name, method, has_heard in methods(options)
    )
    print_table(["Method", *tasks], rows)


if __name__ == "__main__":
    main()
