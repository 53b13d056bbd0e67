"""Distillation, curriculum and pseudo-labelling, each on and off, on ESC-10.

    python benchmarks/methods.py ESC-50

Every run starts from random weights, trains on folds 1 to 4 and is scored once on fold 5. The settings were fixed
before any run and are the same with a method on and off, and so are the seed and the first weights.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import asczoo
from asczoo.augment import Gain, SpecAugment, Speed, TimeRoll
from asczoo.data import clip_labels, decode_clips, esc50, split_clips
from asczoo.devices import choose_device
from asczoo.training import Curriculum, Distillation, Supervised, curriculum_scores, pseudo_label

SAMPLE_RATE, MELS, CLIP_SECONDS, BATCH_SIZE = 16_000, 64, 1.0, 16
STUDENT_WIDTH, TEACHER_WIDTH = 16, 32
COMPARISONS = {
    "Distillation": ("plain", "distilled"),
    "Curriculum": ("plain", "curriculum"),
    "Pseudo-labelling, 20% labelled": ("few labels", "pseudo-labelled"),
}


def run_seed(seed: int, root: Path, device: str, steps: int, threads: int) -> dict[str, float]:
    """The accuracy of six models, and of the pseudo-labels."""
    torch.set_num_threads(threads)
    training, test = esc50(root, (1, 2, 3, 4), esc10=True), esc50(root, (5,), esc10=True)
    shape = {"labels": clip_labels(training), "sample_rate": SAMPLE_RATE, "clip_seconds": CLIP_SECONDS}
    settings = {"steps": steps, "batch_size": BATCH_SIZE, "seed": seed, "device": device, "progress": False}
    accuracies = {}

    def train(name, clips, losses=None, sampler=None, width=STUDENT_WIDTH):
        torch.manual_seed(seed)
        model = asczoo.create("cp_mobile", width=width, frontend={"mels": MELS}, **shape).to(choose_device(device))
        augmentations = [TimeRoll(), Speed(0.9, 1.1), Gain(), SpecAugment(bins=8, frames=16)]
        asczoo.fit(model, clips, losses, augmentations=augmentations, sampler=sampler, **settings)
        accuracies[name] = asczoo.evaluate(model, test, progress=False).accuracy
        return model

    plain = train("plain", training)
    teacher = train("teacher", training, width=TEACHER_WIDTH)
    train("distilled", training, [Supervised(0.2), Distillation(teacher, 0.8, temperature=2)])

    scores, labels = curriculum_scores(plain, training, progress=False), [clip.label for clip in training]
    train("curriculum", training, sampler=Curriculum(scores, labels, stage_steps=max(1, steps // 20)))

    hidden, known = split_clips(training, 0.2, seed)
    guessed = pseudo_label(train("few labels", known), [replace(clip, label=None) for clip in hidden], progress=False)
    train("pseudo-labelled", known + guessed)
    accuracies["guesses"] = statistics.mean(a.label == b.label for a, b in zip(guessed, hidden, strict=True))
    return accuracies


def spread(values: list[float], sign: str = "") -> str:
    deviation = statistics.stdev(values) if len(values) > 1 else 0
    return f"{100 * statistics.mean(values):{sign}.1f} ± {100 * deviation:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of ESC-50")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=1000, help="of each of the six runs of a seed")
    parser.add_argument("--seeds", type=int, default=3, help="run side by side, a process each")
    arguments = parser.parse_args()

    start = time.perf_counter()
    decode_clips(esc50(arguments.data, esc10=True), SAMPLE_RATE)
    threads = max(1, min(4, (os.cpu_count() or 1) // arguments.seeds))
    run = partial(run_seed, root=arguments.data, device=arguments.device, steps=arguments.steps, threads=threads)
    with ProcessPoolExecutor(arguments.seeds, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(run, range(arguments.seeds)))
    column = {name: [result[name] for result in results] for name in results[0]}

    print("| Method | Off, % | On, % | Change, points | Change by seed |\n|---|--:|--:|--:|--:|")
    for method, (off, on) in COMPARISONS.items():
        changes = [after - before for before, after in zip(column[off], column[on], strict=True)]
        by_seed = ", ".join(f"{100 * change:+.1f}" for change in changes)
        print(f"| {method} | {spread(column[off])} | {spread(column[on])} | {spread(changes, '+')} | {by_seed} |")
    print(
        f"\nAccuracy on the 80 clips of ESC-10's fold 5, where one clip is 1.25 points: mean ± standard deviation over"
        f" {arguments.seeds} seeds, {arguments.steps} steps a run. The teacher scored {spread(column['teacher'])}%, and"
        f" {spread(column['guesses'])}% of the pseudo-labels were right."
        f" {time.perf_counter() - start:.0f} s on {choose_device(arguments.device).type}."
    )


if __name__ == "__main__":
    main()
