"""The time, memory and disk that the `bc_pacn` recipe needs at the size of TAU's 25% split, with a kill and a resume.

    python benchmarks/scene_recipe.py --lists TAU --scratch FOLDER [--epochs 1]

`--lists` is a folder with TAU's evaluation_setup/ and split_setup/. Every clip that they list gets stand-in audio in
TAU's format. `asczoo train` then runs on one thread, is killed while the student trains, and is started again.
Needs Linux, and 20 GB in `--scratch`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
from timing import print_table

from asczoo.data.datasets import TAU_LABELS, tau

RATE = 44_100
# Each part of the run, and the file whose appearance ends it.
PARTS = {
    "Decoding, and measuring the devices' spectra": "stages/teacher/checkpoint.pt",
    "Training the teacher": "stages/teacher/model",
    "The teacher's logits": "stages/teacher/logits.npy",
    "Training and scoring the student": "stages/float/model",
    "Training and scoring in INT8": "model",
}
KILLED_AFTER_SECONDS = 150


def write_stand_ins(lists: Path, root: Path) -> int:
    """Noise, with a tone for each scene. Returns the number of clips."""
    for name in ("evaluation_setup", "split_setup"):
        shutil.copytree(lists / name, root / name)
    (root / "audio").mkdir()
    clips, random = tau(root, split=25) + tau(root, "test"), np.random.default_rng(0)
    noise = 0.02 * random.standard_normal(60 * RATE)
    tones = 0.005 * np.sin(2 * np.pi * np.geomspace(200, 8000, len(TAU_LABELS))[:, None] * np.arange(RATE) / RATE)
    for clip in clips:
        samples = noise[random.integers(len(noise) - RATE) :][:RATE] + tones[TAU_LABELS.index(clip.label)]
        soundfile.write(clip.path, samples, RATE, "PCM_24")
    return len(clips)


def usage(process: subprocess.Popen) -> tuple[float, float]:
    """The CPU seconds so far, and the memory in MB, without the pages of the cache that the system can drop."""
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    memory = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), int(memory[1]) / 1000 if memory else 0.0


def gigabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*")) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lists", type=Path, required=True)
    parser.add_argument("--scratch", type=Path, required=True, help="a new folder")
    parser.add_argument("--epochs", type=int, default=1, help="for each of the three stages")
    options = parser.parse_args()
    data, cache, run = (options.scratch / name for name in ("data", "cache", "run"))
    count = write_stand_ins(options.lists, data / "TAU-urban-acoustic-scenes-2022-mobile-development")
    command = [sys.executable, "-m", "asczoo", "train", "bc_pacn", "--data", data, "--output", run, "--set", "split=25"]
    command += ["--set", f"epochs={options.epochs}", "--set", f"int8_epochs={options.epochs}"]
    # Other processes would decode faster, but their time would not be counted.
    environment = os.environ | {"ASCZOO_CACHE": str(cache), "OMP_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}
    seconds, peaks = dict.fromkeys(PARTS, 0.0), dict.fromkeys(PARTS, 0.0)
    student = list(PARTS)[3]
    for is_killed in (True, False):
        process, counted = subprocess.Popen(command, env=environment), 0.0
        while process.poll() is None:
            # Later parts go first, since a finished run removes its checkpoints.
            done = max((place for place, end in enumerate(PARTS.values(), 1) if (run / end).exists()), default=0)
            part, (total, memory) = list(PARTS)[min(done, len(PARTS) - 1)], usage(process)
            seconds[part], peaks[part], counted = seconds[part] + total - counted, max(peaks[part], memory), total
            if is_killed and seconds[student] > KILLED_AFTER_SECONDS:
                process.kill()
            time.sleep(0.2)
        assert process.returncode == (-9 if is_killed else 0)
    rows = [(part, f"{seconds[part]:.0f}", f"{peaks[part]:,.0f}") for part in PARTS]
    print_table(["Part", "CPU seconds", "Peak memory, MB"], rows)
    sizes = f"{gigabytes(data):.1f} GB of audio, {gigabytes(cache):.1f} GB of cache and {1e3 * gigabytes(run):.0f} MB"
    print(f"\n{count:,} clips: {sizes} for the finished run.")


if __name__ == "__main__":
    main()
