"""Clips a second when training cp_mobile from files on disk: `fit` against the official baseline's way.

    python benchmarks/training.py [--device cuda --clips 8192 --epochs 8]

The files are like TAU's: one second, 44.1 kHz, 24 bits. The baseline decodes them each epoch in a DataLoader with a
worker a core, and runs torchaudio's Resample and MelSpectrogram and the eager fp32 network on each batch. Both sides
use the same network, augmentations and batch size. The first epoch includes start-up, and `fit`'s decoding.
"""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import torch
import torchaudio
from timing import print_table

import asczoo
from asczoo import augment

BATCH = 256


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        samples = torch.from_numpy(soundfile.read(self.paths[index], dtype="float32")[0])
        return samples.roll(np.random.randint(-4410, 4411)), index % 10


def baseline(paths: list[Path], device: str, epochs: int) -> list[float]:
    """The time at the end of each epoch."""
    network = asczoo.create("cp_mobile").network.to(device).train()
    transforms = torchaudio.transforms
    mel = torch.nn.Sequential(
        transforms.Resample(44_100, 32_000),
        transforms.MelSpectrogram(32_000, 4096, 3072, 500, n_mels=256),
        transforms.FrequencyMasking(48, iid_masks=True),
    ).to(device)
    mixstyle, optimizer = augment.FreqMixStyle(), torch.optim.AdamW(network.parameters(), 0.005, weight_decay=1e-4)
    loader = torch.utils.data.DataLoader(Files(paths), BATCH, True, num_workers=os.cpu_count(), persistent_workers=True)
    ends = []
    for _ in range(epochs):
        for waveform, labels in loader:
            features = mixstyle((mel(waveform.to(device)[:, None]) + 1e-5).log())
            loss = torch.nn.functional.cross_entropy(network(features), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the GPU
        ends.append(time.perf_counter())
    return ends


def ours(paths: list[Path], device: str, epochs: int, **accelerations) -> list[float]:
    """The time at the end of each epoch."""
    model, ends = asczoo.create("cp_mobile"), []
    asczoo.fit(
        model,
        [asczoo.Clip(path, model.labels[index % 10]) for index, path in enumerate(paths)],
        augmentations=[augment.TimeRoll(0.1), augment.SpecAugment(48, stage="mel"), augment.FreqMixStyle()],
        validate=lambda _: ends.append(time.perf_counter()) or {},
        epochs=epochs,
        batch_size=BATCH,
        device=device,
        progress=False,
        **accelerations,
    )
    return ends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--clips", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    asczoo.training.keep_freed_memory()
    contenders = {"baseline": baseline, "fit": ours}
    if options.device != "cpu":
        contenders["fit, in bf16"] = partial(ours, precision="bf16")
        contenders["fit, in bf16 and compiled"] = partial(ours, precision="bf16", compile=True, cuda_graph=True)
        contenders["fit, without resident audio or a CUDA graph"] = partial(
            ours, resident_audio=False, cuda_graph=False
        )
    rows, rates = [], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ASCZOO_CACHE"] = f"{folder}/cache"
        paths = [Path(folder, f"{index}.wav") for index in range(options.clips)]
        for path in paths:
            soundfile.write(path, np.random.uniform(-0.1, 0.1, 44_100), 44_100, "PCM_24")
        torch.zeros(1, device=options.device)  # neither side pays for starting the device
        for name, train in contenders.items():
            start = time.perf_counter()
            ends = train(paths, options.device, options.epochs)
            rates.append(options.clips / np.median(np.diff(ends)))
            rows.append([name, f"{ends[0] - start:.1f}", f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.1f}x"])
    print_table(["trainer", "first epoch, s", "later epochs, clips a second", "speed-up"], rows)


if __name__ == "__main__":
    main()
