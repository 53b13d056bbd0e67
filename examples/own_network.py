"""A network of your own: build it from the blocks, audit it, train it three ways, save and load it.

    python own_network.py recordings/ my_model/

`recordings/` has a folder per class. The Lightning part needs `lightning` and `torchaudio`.
"""

import sys
from collections.abc import Sequence

import torch
from torch import nn

import asczoo
from asczoo import augment, blocks


def build_network(classes: int, width: int) -> nn.Module:
    return nn.Sequential(
        blocks.ConvolutionUnit(1, width, 3, stride=2),
        blocks.AdaptiveResidualNorm(width),
        blocks.BCResBlock(width, 2 * width, stride=2),
        blocks.SqueezeExcitation(2 * width, reduction=4),
        blocks.ConvolutionHead(2 * width, classes),
    )


@asczoo.register
def my_net(labels: Sequence[str] = ("a", "b"), width: int = 16) -> asczoo.AudioModel:
    frontend = asczoo.LogMel(16_000, fft_size=512, hop_size=250, mels=64)
    return asczoo.AudioModel(frontend, build_network(len(labels), width), labels)


def first_seconds(folder: str, model: asczoo.AudioModel) -> torch.utils.data.DataLoader:
    """An ordinary DataLoader over the first window of each recording."""
    examples = []
    for clip in asczoo.data.load_clips(folder):
        samples = torch.from_numpy(asczoo.load_audio(clip.audio, model.sample_rate))
        window = nn.functional.pad(samples, (0, model.clip_samples - len(samples)))
        examples.append((window, model.labels.index(clip.label)))
    return torch.utils.data.DataLoader(examples, batch_size=8, shuffle=True)


def train_plainly(model: asczoo.AudioModel, folder: str, epochs: int) -> None:
    optimizer, roll = torch.optim.AdamW(model.parameters(), lr=0.01), augment.TimeRoll()
    loader = first_seconds(folder, model)
    model.train()
    for _ in range(epochs):
        for waveform, target in loader:
            loss = nn.functional.cross_entropy(model(roll(waveform)), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def train_under_lightning(model: asczoo.AudioModel, folder: str, epochs: int) -> None:
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model.train()

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=0.01)

    trainer = lightning.Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(Task(), first_seconds(folder, model))


def with_torchaudio_frontend(labels: Sequence[str]) -> asczoo.AudioModel:
    from torchaudio import transforms

    frontend = nn.Sequential(transforms.MelSpectrogram(16_000, 512, n_mels=64), transforms.AmplitudeToDB())
    return asczoo.AudioModel(frontend, build_network(len(labels), 16), labels)


def main(folder: str, output: str, epochs: int = 40) -> None:
    torch.manual_seed(0)
    labels = asczoo.data.clip_labels(asczoo.data.load_clips(folder))
    model = asczoo.create("my_net", labels=labels)
    report = asczoo.audit(model, budget=asczoo.DCASE2024)
    report.enforce()
    print(f"{report.params:,} parameters and {report.macs:,} MACs: it fits")

    train_plainly(model, folder, epochs)
    asczoo.save(model, output)
    trained = {"plain loop, saved and loaded": asczoo.load(output)}
    trained["Lightning"] = asczoo.create("my_net", labels=labels)
    trained["Lightning, torchaudio front end"] = with_torchaudio_frontend(labels)
    for name in list(trained)[1:]:
        train_under_lightning(trained[name], folder, epochs)
    for name, model in trained.items():
        print(f"{name}: {asczoo.evaluate(model, folder).accuracy:.0%} of the training recordings")


if __name__ == "__main__":
    main(*sys.argv[1:3])
