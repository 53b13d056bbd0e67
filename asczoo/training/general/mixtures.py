"""Varied one-second mixtures from a small collection of recordings."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from asczoo.audio import Samples
from asczoo.training.general.synthesis import log_uniform, smooth_curve, synthesise
from asczoo.training.general.teacher import SAMPLE_RATE

WINDOW = SAMPLE_RATE
# A layer starts before the window, so that the window can open in the reverberation of an earlier sound.
_LENGTH = 20_480
# The speed is changed through the spectrum, so it comes in the steps at which the FFT is fast.
_FAST_LENGTHS = np.array(sorted(2**a * 3**b * 5**c for a in range(3, 16) for b in range(6) for c in range(4)))
_OCTAVES = np.log2(np.fft.rfftfreq(_LENGTH, 1 / SAMPLE_RATE).clip(30) / 1000)
_BLOCK = 400


class Mixture(NamedTuple):
    """A `window` (samples,), the number of its main recording or -1, and whether that recording's label still holds."""

    window: Samples
    source: int
    labelled: bool


class Mixer:
    """Renders a mixture from two seeds: one picks the main sound, and the other all that surrounds it.

    Args:
        recordings: Mono samples at 16 kHz.
        labelled: Whether each has a label. Such a recording is mostly changed gently, so that its label stays true.
        rooms: Impulse responses at 16 kHz.
        synthetic: The fraction of the sounds that are synthesised.
        foreground: Which recordings can be in the foreground. The others are only backgrounds.
    """

    def __init__(
        self,
        recordings: Sequence[Samples],
        labelled: Sequence[bool] | np.ndarray,
        rooms: Sequence[Samples],
        synthetic: float,
        foreground: np.ndarray | bool = True,
    ) -> None:
        self.recordings, self.labelled, self.synthetic = recordings, labelled, synthetic
        seconds = np.array([len(samples) / SAMPLE_RATE for samples in recordings])
        # A long recording holds more variety than a short one, but not in proportion. Backgrounds are the long ones.
        self._foreground, self._background = np.cumsum(seconds**0.6 * foreground), np.cumsum(seconds.clip(0, 30) ** 1.5)
        self._rooms = [np.fft.rfft(room[max(0, np.abs(room).argmax() - 16) :][:WINDOW], _LENGTH) for room in rooms]
        self._energies: dict[int, np.ndarray] = {}

    def __call__(self, sound_seed: int, scene_seed: int) -> Mixture:
        sound, scene = np.random.default_rng([sound_seed, 0]), np.random.default_rng([scene_seed, 1])
        place = sound.random()
        spectrum, source, labelled = self._layer(sound, scene, self._foreground, place)
        if not labelled and sound.random() < 0.1:
            # Neighbours in a collection are mostly of one kind, so together they make a crowd, a flock or a band.
            for neighbour in (place + sound.normal(0, 0.002, sound.integers(1, 5))) % 1:
                spectrum += self._layer(sound, scene, self._foreground, neighbour)[0] * log_uniform(scene, 0.3, 1)
            spectrum = _unit(spectrum)
        is_distant = scene.random() < (0.25 if labelled else 0.5)
        if self._rooms and scene.random() < (0.6 if is_distant else 0.25):
            wet = _unit(spectrum * self._rooms[scene.integers(len(self._rooms))])
            spectrum = _unit(wet + spectrum * log_uniform(scene, 0.1, 3))
        for weights, probability, highest in ((self._foreground, 0.2, 0), (self._background, 0.4, -4)):
            if scene.random() < probability:
                decibels = scene.uniform(highest - 26, highest) - 4 * labelled
                spectrum = spectrum + self._layer(scene, scene, weights, scene.random())[0] * 10 ** (decibels / 20)
        if is_distant:
            spectrum = spectrum + _ambience(scene) * 10 ** ((scene.uniform(-24, 0) - 4 * labelled) / 20)
        window = np.fft.irfft(spectrum)[-WINDOW:]
        if scene.random() < 0.5:  # the noise floor of a microphone
            noise = scene.standard_normal(WINDOW + 1, np.float32)
            window += (noise[1:] + noise[:-1]) * (np.abs(window).max() * 10 ** scene.uniform(-4.2, -2.2))
        if scene.random() < 0.1:  # a recording that is shorter than the window
            loudest = int(np.abs(window).argmax())
            part = window[max(0, loudest - scene.integers(500, 5000)) : loudest + scene.integers(3000, 8000)]
            window = np.pad(part, (0, WINDOW - len(part)))
        return Mixture((window * (0.5 / (np.abs(window).max() + 1e-12))).astype(np.float32), source, labelled)

    def _layer(
        self, sound: Generator, scene: Generator, weights: np.ndarray, place: float
    ) -> tuple[np.ndarray, int, bool]:
        """One sound's spectrum at unit level, the number of its recording, and whether its label still holds.

        `place`, from 0 to 1, picks the recording from the cumulative `weights`.
        """
        synthetic = sound.random() < self.synthetic
        source = -1 if synthetic else int(np.searchsorted(weights, place * weights[-1]))
        gentle = not synthetic and sound.random() < (0.7 if self.labelled[source] else 0.35)
        speed = 2 ** (sound.uniform(-1, 1) * (0.15 if gentle else 1.1) + scene.normal(0, 0.06))
        length = int(_FAST_LENGTHS[np.searchsorted(_FAST_LENGTHS, speed * _LENGTH)])
        samples = synthesise(sound, length) if synthetic else self.recordings[source]
        if not gentle and sound.random() < (0.5 if len(samples) < length / 2 else 0.15):
            samples = _repeated(self._excerpt(samples, source, sound, length // 3, 0), sound, scene, length)
        else:
            samples = _placed(self._excerpt(samples, source, sound, length, scene.normal(0, 0.1)), scene, length)
        if not gentle and sound.random() < 0.07:
            samples = samples[::-1]
        if not gentle and sound.random() < 0.15:  # strokes and swells, as in sawing, breathing or surf
            cycles = np.arange(length, dtype=np.float32) * (log_uniform(sound, 0.5, 12) / length) + scene.random()
            envelope = np.abs(np.sin(np.pi * cycles)) ** sound.uniform(0.7, 4) + 0.02
            samples = samples * envelope.astype(np.float32)
        spectrum = np.fft.rfft(samples)[: len(_OCTAVES)]
        spectrum = np.pad(spectrum, (0, len(_OCTAVES) - len(spectrum)))
        if not gentle and sound.random() < 0.5:
            curve = np.interp(_OCTAVES, np.linspace(-5, 3, 12), smooth_curve(sound, 12, 12)) * sound.uniform(0, 1)
            spectrum *= np.exp(curve + _OCTAVES * sound.normal(0, 0.3)).astype(np.float32)
        return _unit(spectrum), source, gentle and bool(self.labelled[source])

    def _excerpt(self, samples: Samples, source: int, sound: Generator, length: int, shift: float) -> Samples:
        """Up to `length` samples around a loud moment, moved by `shift` times that length."""
        loud, before = sound.random(2)
        if len(samples) <= max(length, _BLOCK):
            return samples[:length]
        energies = self._energies.get(source)
        if energies is None:
            energies = np.cumsum(samples[: len(samples) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).std(axis=1))
            if source >= 0:
                self._energies[source] = energies
        moment = int(np.searchsorted(energies, loud * energies[-1])) * _BLOCK
        start = int(np.clip(moment - (0.3 + 0.55 * before + shift) * length, 0, len(samples) - length))
        return samples[start : start + length]


def _ambience(scene: Generator) -> np.ndarray:
    """The spectrum of the noise of a street or a building, at unit level above 200 Hz, where it masks other sounds."""
    decibels = scene.uniform(-9, -1.5) * _OCTAVES + np.interp(_OCTAVES, np.arange(-5, 4), scene.normal(0, 3, 9))
    spectrum = scene.standard_normal(2 * len(_OCTAVES), np.float32).view(np.complex64) * np.exp(decibels / 8.7)
    spectrum[: scene.integers(10, 120)] *= 0.1  # a microphone's high-pass filter
    return spectrum / np.linalg.norm(spectrum[200 * _LENGTH // SAMPLE_RATE :])


def _placed(samples: Samples, scene: Generator, length: int) -> Samples:
    """The samples at a random place in `length` zeros, if possible inside the part that becomes the window."""
    free = length - len(samples)
    before = scene.integers(min(free, length * (_LENGTH - WINDOW) // _LENGTH), free + 1)
    return np.pad(samples, (before, free - before))


def _repeated(samples: Samples, sound: Generator, scene: Generator, length: int) -> Samples:
    """A short sound again and again, from footsteps and knocks to rattles and motors."""
    onset = int(np.argmax(np.abs(samples) >= 0.3 * np.abs(samples).max()))
    period, irregularity = log_uniform(sound, 0.025, 0.7) * SAMPLE_RATE, log_uniform(sound, 0.003, 0.7)
    stroke = samples[max(0, onset - 200) :][: round(period * log_uniform(sound, 0.5, 4))]
    stroke = stroke * np.minimum(1, np.linspace(3, 0, len(stroke), dtype=np.float32))
    result, start = np.zeros(length + len(stroke), np.float32), scene.uniform(0, period)
    while start < length:
        result[int(start) :][: len(stroke)] += stroke * np.float32(np.exp(scene.normal(0, 0.1 + irregularity)))
        start += period * np.exp(scene.normal(0, irregularity))
    return result[:length]


def _unit(spectrum: np.ndarray) -> np.ndarray:
    """Scaled to a norm of 1, without a DC offset."""
    spectrum[0] = 0
    return spectrum / (np.linalg.norm(spectrum) + 1e-12)
