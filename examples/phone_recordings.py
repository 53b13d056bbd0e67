"""From a folder of phone recordings, a folder per class, to a checked INT8 file that runs without torch.

python examples/phone_recordings.py recordings/ results/ [MODEL] [EPOCHS]
python examples/run_onnx.py results/model.onnx recording.wav
"""

import sys
from pathlib import Path

import asczoo
from asczoo.data import load_clips, split_clips
from asczoo.zoo import DEFAULT_MODEL, open_model


def main(recordings, output, start=DEFAULT_MODEL, epochs=None):
    output = Path(output)
    # Neither training nor calibration hears the held-out fifth.
    training, held_out = split_clips(load_clips(recordings), 0.2)
    tuned = asczoo.finetune(
        open_model(start), training, validation=0, epochs=epochs and int(epochs), output=output / "float"
    )
    print(f"Float model: {asczoo.evaluate(tuned, held_out).accuracy:.1%} of {len(held_out)} held-out recordings")

    small = asczoo.quantize(tuned, training)
    asczoo.save(small, output / "int8")
    report = asczoo.audit(small, budget=asczoo.DCASE2024)
    print(f"INT8 network: {report.param_bytes:,} bytes, {report.macs:,} MACs a second")
    report.enforce()

    exported = asczoo.export(small, output / "model.onnx", held_out)
    print(f"{exported.path}: {exported.evaluation.accuracy:.1%} of the same recordings")


if __name__ == "__main__":
    main(*sys.argv[1:])
