"""Batched augmentations that run on the model's device, in `fit` or in a loop of your own."""

from asczoo.augment.detection import FilterAugment, TimeMask
from asczoo.augment.mixing import Mixup, Silence
from asczoo.augment.pipeline import Augmentation, Batch, augmented_features
from asczoo.augment.spectrogram import FreqMixStyle, SpecAugment, SpectrumModulation
from asczoo.augment.waveform import AddNoise, Clipping, Gain, ImpulseResponse, RandomMicrophone, Speed, TimeRoll

__all__ = [
    "AddNoise",
    "Augmentation",
    "Batch",
    "Clipping",
    "FilterAugment",
    "FreqMixStyle",
    "Gain",
    "ImpulseResponse",
    "Mixup",
    "RandomMicrophone",
    "Silence",
    "SpecAugment",
    "SpectrumModulation",
    "Speed",
    "TimeMask",
    "TimeRoll",
    "augmented_features",
]
