"""Train narrow detectors on synthetic soundscapes of ESC-10, side by side, and print their scores.

    python benchmarks/soundscapes.py --data ESC-50 --output runs/soundscapes --device cuda --steps 2000

Folds 1 to 3 are trained on, fold 4 chooses the weights, the thresholds and the best model, and fold 5 is reported.
Each run is a process with a folder under --output: model/, report/, result.json and log.txt.
"""

import argparse
import csv
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import print_table

# Without the teacher there are no unlabelled clips, so a batch of 36 has the same labelled ones as the others' 48.
RUNS = {
    "crnn": {"model": "crnn"},
    "flcam_crnn": {"model": "flcam_crnn"},
    "mha_crnn": {"model": "mha_crnn"},
    "crnn_no_teacher": {"model": "crnn", "consistency": 0, "batch_size": 36},
    "crnn_untrained": {"model": "crnn", "soundscapes": "100,0,0"},
}
COLUMNS = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "psds2_clip_level": "PSDS2, clip-level",
    "event_f1": "Event F1",
    "segment_f1": "Segment F1",
}


class OutOfTime(BaseException):
    """Not an Exception, so that nothing in the middle of a step catches it."""


def stop(*_):
    raise OutOfTime


def run(name, options):
    """Train, tune, score and save one model."""
    import torch

    import asczoo
    from asczoo.data import esc50
    from asczoo.training.detection import report_detector, train_detector
    from asczoo.training.recipes import detectors, recipe_settings

    folder = options.output / name
    changes = {"steps": options.steps, "device": options.device, "precision": "fp32", "progress": False}
    changes |= dict(change.split("=") for change in options.set) | RUNS[name]
    settings = recipe_settings("soundscapes", changes)
    subsets = detectors.soundscape_subsets(options.data, settings)
    torch.manual_seed(settings.seed)
    model = detectors.new_detector(settings, subsets)
    print(f"{len(subsets.training)} soundscapes ready, {options.deadline - time.time():.0f} s left", flush=True)
    started, cut_short, history = time.monotonic(), False, []
    if name != "crnn_untrained":
        signal.signal(signal.SIGALRM, stop)
        signal.alarm(max(1, round(options.deadline - time.time())))
        try:
            train_detector(model, subsets, settings, folder / "stages")
            history = model.report.history
        except OutOfTime:
            cut_short = True
            log = folder / "stages" / "log.csv"
            rows = csv.DictReader(log.read_text().splitlines() if log.exists() else [])
            history = [{key: float(value) for key, value in row.items() if value} for row in rows]
        signal.alarm(0)
    if model.report is None:
        report_detector(model.to(options.device).eval(), subsets, history, progress=False)
    detectors.describe_soundscapes(model, options.data)
    shown = {key: value for key, value in changes.items() if key not in ("device", "progress")}
    model.card.recipe = "asczoo train soundscapes --data ESC-50" + "".join(f" --set {k}={v}" for k, v in shown.items())
    saved = asczoo.save(model, folder / "model", overwrite=True)
    result = {
        "steps": int(history[-1]["step"]) if history else 0,
        "cut_short": cut_short,
        "seconds": time.monotonic() - started,
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "bytes": sum(path.stat().st_size for path in saved.iterdir()),
        "test": model.report.as_dict(),
        "validation": asczoo.evaluate(model, subsets.validation, progress=False).scores,
    }
    # The real recordings of fold 5, as they are: is the class that fills most of the found events' time the right one?
    clips = esc50(options.data, [5], esc10=True)
    right = 0
    for clip, found in zip(clips, asczoo.predict(model, [clip.audio for clip in clips]), strict=True):
        mass = {event.label: 0.0 for event in found.events}
        for event in found.events:
            mass[event.label] += (event.offset - event.onset) * event.confidence
        right += max(mass, key=mass.get, default=None) == clip.label
    result["real_clips"] = f"{right} of {len(clips)}"
    (folder / "result.json").write_text(json.dumps(result, indent=1))
    if history:
        model.report.save(folder / "report")


def launch(name, options, deadline):
    """Run one model in a process of its own. If that fails, try once more without the CUDA graph."""
    folder = options.output / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").unlink(missing_ok=True)
    command = [sys.executable, __file__, *sys.argv[1:], "--run", name, "--deadline", str(deadline)]
    threads = max(1, min(3, (os.cpu_count() or 1) // len(RUNS)))
    package = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": package}
    with (folder / "log.txt").open("w") as log:
        for extra in ([], ["--set", "cuda_graph=false"]):
            try:
                limit = deadline + 70 - time.time()
                subprocess.run(command + extra, stdout=log, stderr=log, env=environment, timeout=limit)
            except subprocess.TimeoutExpired:
                break
            if (folder / "result.json").exists() or time.time() > deadline - 30:
                break
    if (folder / "result.json").exists():
        return json.loads((folder / "result.json").read_text())
    print(f"{name} failed:\n{(folder / 'log.txt').read_text()[-1500:]}", file=sys.stderr)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of ESC-50")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--minutes", type=float, default=4.8, help="training stops then, and is scored as it stands")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting of the recipe")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--run", help=argparse.SUPPRESS)
    parser.add_argument("--deadline", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return run(options.run, options)
    deadline = time.time() + 60 * options.minutes
    with ThreadPoolExecutor(len(RUNS)) as pool:
        outcomes = pool.map(lambda name: launch(name, options, deadline), options.only)
        results = {name: result for name, result in zip(options.only, outcomes, strict=True) if result}
    header = ["Model", "Parameters", "kB", "Steps", *COLUMNS.values(), "Real clips named right", "Fold 4 PSDS1 + PSDS2"]
    rows = []
    merit = {name: result["validation"]["psds1"] + result["validation"]["psds2"] for name, result in results.items()}
    for name, result in results.items():
        steps = f"{result['steps']:,}" + " (out of time)" * result["cut_short"]
        scores = [f"{result['test'][key]:.3f}" for key in COLUMNS]
        size = [f"{result['parameters']:,}", f"{result['bytes'] / 1000:.0f}"]
        rows.append([name, *size, steps, *scores, result["real_clips"], f"{merit[name]:.3f}"])
    print("Synthetic soundscapes of ESC-10 fold 5\n")
    print_table(header, rows)
    if merit:
        print(f"\nBest on fold 4: {options.output / max(merit, key=merit.get) / 'model'}")
    return len(results) < len(options.only)


if __name__ == "__main__":
    sys.exit(main())
