"""Score a 16-bit WAV file with an exported model, using only numpy and onnxruntime.

python examples/run_onnx.py model.onnx recording.wav
"""

import json
import os
import sys
import wave

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or recent releases record usage events for their maker
import onnxruntime


def read_wav(path, sample_rate):
    """Mono float32 samples from -1 to 1."""
    with wave.open(str(path)) as file:
        if (file.getframerate(), file.getsampwidth()) != (sample_rate, 2):
            # The file cannot know its input's rate: audio at another one would get wrong scores and no error.
            sys.exit(f"{path} must be 16-bit at {sample_rate} Hz. Convert it: ffmpeg -i IN -ar {sample_rate} OUT.wav")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    return samples.mean(axis=1, dtype=np.float32) / 32768


def main(model, recording):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    waveform = read_wav(recording, int(metadata["sample_rate"]))
    (scores,) = session.run(["scores"], {"waveform": waveform[None]})
    for score, label in sorted(zip(scores[0], json.loads(metadata["labels"]), strict=True), reverse=True)[:5]:
        print(f"{score:6.1%}  {label}")


if __name__ == "__main__":
    main(*sys.argv[1:])
