"""Synthetic sounds, and a very small model, for the tests."""

import io
from fractions import Fraction

import av
import numpy as np
from torch import nn

import asczoo

LABELS = ["hiss", "hum", "whistle"]


def sound(label, seconds=1.0, rate=16_000, seed=0):
    random = np.random.default_rng([seed, LABELS.index(label)])
    time = np.arange(round(seconds * rate)) / rate
    noise = random.standard_normal(len(time))
    if label == "hiss":
        return (0.1 * noise).astype(np.float32)
    pitch = {"hum": 150, "whistle": 2_500}[label] * random.uniform(0.9, 1.1)
    return (0.3 * np.sin(2 * np.pi * pitch * time) + 0.003 * noise).astype(np.float32)


def write_audio(path, samples, rate=16_000, codec=None):
    """Encode float samples, (samples,) or (channels, samples), in the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.atleast_2d(samples).astype(np.float32)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(samples)]
    codec = (
        codec or {".wav": "pcm_s16le", ".flac": "flac", ".m4a": "aac", ".mp3": "mp3", ".opus": "libopus"}[path.suffix]
    )
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.T.reshape(1, -1).copy(), format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def encode(samples, container, codec, rate=16_000, keep=lambda time: True, move=lambda time: 0, options=None):
    """The bytes of a mono file. Given a packet's time, `keep` says if it is written and `move` by how much later."""
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), format="fltp", layout="mono")
    frame.rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, container_options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout="mono")
        stream.bit_rate = 64_000
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            time = packet.pts * packet.time_base
            if keep(time):
                packet.pts = packet.dts = packet.pts + round(move(time) / packet.time_base)
                output.mux(packet)
    return buffer.getvalue()


def write_classes(folder, per_class=5, seconds=1.0, seed=0):
    """A folder per class."""
    for label in LABELS:
        for index in range(per_class):
            write_audio(folder / label / f"{label}{index}.wav", sound(label, seconds, seed=seed + index))
    return folder


def clips(per_class=4, seconds=0.5, seed=0):
    return [
        asczoo.Clip(sound(label, seconds, seed=seed + index), label=label, sample_rate=16_000)
        for label in LABELS
        for index in range(per_class)
    ]


def tones(pitches, seconds=0.5, **annotation):
    """Clips that are none of the `LABELS`, if the pitches are from 500 to 1,500 Hz."""
    time = np.arange(round(seconds * 16_000)) / 16_000
    noise = np.random.default_rng(0).normal(0, 0.003, (len(pitches), len(time)))
    waves = 0.3 * np.sin(2 * np.pi * np.outer(pitches, time)) + noise
    return [asczoo.Clip(wave.astype(np.float32), sample_rate=16_000, **annotation) for wave in waves]


def small_model(labels=tuple(LABELS), clip_seconds=0.5, sample_rate=16_000):
    """Unregistered; trains in milliseconds a step."""
    frontend = asczoo.LogMel(sample_rate, fft_size=256, hop_size=256, mels=16)
    network = nn.Sequential(
        nn.Conv2d(1, 16, (16, 3)),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(16, len(labels)),
    )
    return asczoo.AudioModel(frontend, network, labels=list(labels), clip_seconds=clip_seconds)


class BandMeter:
    """A teacher that needs no file: each class is a band, and its logit grows with the band's part of the power."""

    labels = ("low", "high", "never")

    def __init__(self, path):
        pass

    def __call__(self, window):
        power = np.abs(np.fft.rfft(window)) ** 2
        bands = np.add.reduceat(power, [0, 600, 2000, 4000]) / power.sum()
        return np.array([12 * bands[0] - 6, 6 - 12 * bands[0], -9]), bands
