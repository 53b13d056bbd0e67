import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import asczoo
from asczoo import zoo
from tests.sounds import LABELS, sound, write_audio

EXAMPLES = Path(__file__).parents[2] / "examples"
WITHOUT_TORCH = """
import runpy, sys
sys.modules.update(torch=None, asczoo=None, onnx=None)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def run_without_torch(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, EXAMPLES / "run_onnx.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_phone_recordings_become_a_file_that_runs_without_torch(tmp_path, capsys):
    for label in LABELS:
        for index in range(5):
            stereo = np.stack([sound(label, 1.2, 44_100, index)] * 2)
            write_audio(tmp_path / "recordings" / label / f"{label} {index}.m4a", stereo, 44_100)
    main = runpy.run_path(EXAMPLES / "phone_recordings.py")["main"]
    main(tmp_path / "recordings", tmp_path / "out", zoo.DEFAULT_MODEL, "1")
    assert "model.onnx: 100.0%" in capsys.readouterr().out

    small = asczoo.load(tmp_path / "out/int8")
    rate = small.sample_rate
    recording = write_audio(tmp_path / "new.wav", np.stack([sound("hum", 2.5, rate, seed=9)] * 2), rate)
    score, label = run_without_torch(tmp_path / "out/model.onnx", recording).stdout.split()[:2]
    assert label == "hum"
    assert abs(float(score[:-1]) / 100 - asczoo.predict(small, recording).scores["hum"]) < 0.02

    refused = run_without_torch(tmp_path / "out/model.onnx", write_audio(tmp_path / "other.wav", sound("hum"), 11_025))
    assert refused.returncode == 1 and f"{rate} Hz" in refused.stderr
