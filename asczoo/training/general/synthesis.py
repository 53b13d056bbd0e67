"""Synthetic sounds of the kinds that small collections lack: sirens, alarms, calls, machines, impacts and wind."""

import numpy as np
from numpy.random import Generator

from asczoo.audio import Samples
from asczoo.training.general.teacher import SAMPLE_RATE


def synthesise(random: Generator, length: int) -> Samples:
    """A random sound of at most `length` samples."""
    kind = random.choice(6, p=(0.3, 0.1, 0.08, 0.08, 0.36, 0.08))
    return (_tone, _siren, _impact, _engine, _machine, _noise)[kind](random, length).astype(np.float32)


def log_uniform(random: Generator, low: float, high: float) -> float:
    """A number from `low` to `high` whose logarithm is uniform."""
    return low * (high / low) ** random.random()


def smooth_curve(random: Generator, length: int, points: int | np.integer) -> np.ndarray:
    """`length` values that pass through `points` normally distributed ones."""
    return np.interp(np.linspace(0, points - 1, length), np.arange(points), random.standard_normal(points))


def _tone(random: Generator, length: int) -> np.ndarray:
    """A harmonic sound whose pitch glides, swings or jumps."""
    length = min(length, round(log_uniform(random, 0.06, 4) * SAMPLE_RATE))
    cycles = np.arange(length) * (log_uniform(random, 0.3, 14) / SAMPLE_RATE) + random.random()
    swing = (np.sin(2 * np.pi * cycles), 2 * (cycles % 1) - 1, np.sign(cycles % 1 - 0.5), 0 * cycles)[
        random.integers(4)
    ]
    glide = smooth_curve(random, length, random.integers(2, 7)) * max(0, random.uniform(-0.15, 0.3))
    octaves = swing * random.normal(0, 0.25) + glide
    octaves += smooth_curve(random, length, length // 100 + 2) * log_uniform(random, 1e-4, 0.03)
    pitch = log_uniform(random, 120, 4500)
    # A second voice makes a chord, as in a horn or a telephone.
    ratios = (1, random.uniform(0.65, 0.99)) if random.random() < 0.25 else (1,)
    sound = sum(_harmonics(random, pitch * ratio * np.exp2(octaves), random.uniform(0.3, 3), 0.6) for ratio in ratios)
    fade = np.minimum(np.arange(length), np.arange(length)[::-1]) / (length * log_uniform(random, 0.005, 0.5))
    return sound * np.minimum(fade, 1)


def _siren(random: Generator, length: int) -> np.ndarray:
    """A wail, a yelp or two alternating notes, with echoes from buildings."""
    delay = SAMPLE_RATE // 2
    cycles = np.arange(length + delay) * (log_uniform(random, 0.1, 6) / SAMPLE_RATE) + random.random()
    swing = np.sin(2 * np.pi * (cycles % 1) ** random.uniform(0.6, 1.6))
    swing = 0.4 * np.sign(swing) if random.random() < 0.2 else swing
    pitch = log_uniform(random, 500, 1400) * np.exp2(swing * random.uniform(0.25, 0.6))
    sound = _harmonics(random, pitch, random.uniform(1, 3.5), 0.7)
    echoes = [sound[start:][:length] * log_uniform(random, 0.03, 1) for start in random.integers(delay, size=5)]
    return np.sum(echoes, axis=0)


def _harmonics(random: Generator, pitch: np.ndarray, slope: float, unevenness: float) -> np.ndarray:
    """A wave that follows a `pitch` (samples,) in Hz. Its harmonics fall with their number to the power `slope`."""
    harmonics = np.arange(1, max(2, int(0.42 * SAMPLE_RATE / pitch.max())))
    amplitudes = harmonics**-slope * np.exp(random.normal(0, unevenness, len(harmonics)))
    period = np.fft.irfft(np.append(0, amplitudes * np.exp(2j * np.pi * random.random(len(harmonics)))), 2048)
    return period[(np.cumsum(pitch) * (2048 / SAMPLE_RATE)).astype(int) % 2048]


def _impact(random: Generator, length: int) -> np.ndarray:
    """Decaying modes after a click, from wood to bells."""
    seconds = log_uniform(random, 0.004, 1)
    time = np.arange(min(length, round(8 * seconds * SAMPLE_RATE)), dtype=np.float32) / SAMPLE_RATE
    lowest = log_uniform(random, 80, 3500)
    sound = random.standard_normal(len(time)) * np.exp(-time / log_uniform(random, 0.001, 0.03)) * random.random()
    for _ in range(random.integers(2, 10)):
        frequency = log_uniform(random, lowest, min(7800, 8 * lowest))
        decay = np.exp(-time * ((frequency / lowest) ** 0.7 / seconds))
        sound += random.random() * decay * np.sin(2 * np.pi * frequency * time)
    return sound


def _engine(random: Generator, length: int) -> np.ndarray:
    """A pulse train through a random resonator, over noise that beats with it."""
    octaves = smooth_curve(random, length, 3) * log_uniform(random, 0.003, 0.3)
    phase = np.cumsum(log_uniform(random, 8, 400) / SAMPLE_RATE * np.exp2(octaves))
    pulses = np.diff(np.floor(phase), prepend=0) * np.exp(random.normal(0, random.uniform(0, 0.5), length))
    hiss = random.standard_normal(length) * (1 - phase % 1) ** random.uniform(0, 4) * log_uniform(random, 0.003, 0.3)
    return _coloured(random, pulses + hiss)


def _machine(random: Generator, length: int) -> np.ndarray:
    """Strokes, a whining motor and rushing air at one speed, in any proportion: a fan, a drill or a hammer."""
    speed = np.exp2(smooth_curve(random, length, random.integers(2, 8)) * log_uniform(random, 0.002, 0.2))
    phase = np.cumsum(log_uniform(random, 6, 50) / SAMPLE_RATE * speed) + random.random()
    counts = phase.astype(int)
    # The cylinders of an engine differ from each other, and so do single strokes.
    cylinders = random.normal(0, random.uniform(0, 0.5), random.integers(1, 7))
    strengths = np.exp(cylinders[counts % len(cylinders)] + random.normal(0, 0.2, counts[-1] + 1)[counts])
    bursts = strengths * np.exp(-(phase % 1) * log_uniform(random, 1.5, 20)) * random.standard_normal(length)
    ringing = np.fft.rfft(np.diff(counts, prepend=0) * strengths) * np.fft.rfft(_impact(random, length // 8), length)
    parts = (
        _coloured(random, bursts),
        np.fft.irfft(ringing, length),
        _harmonics(random, log_uniform(random, 25, 900) * speed, random.uniform(-0.3, 1.2), 1.2),
        _coloured(random, random.standard_normal(length)),
    )
    levels = 10 ** random.uniform((-1, -1.8, -1.6, -1.2), 0)
    return np.sum([part * (level / (part.std() + 1e-12)) for part, level in zip(parts, levels, strict=True)], axis=0)


def _noise(random: Generator, length: int) -> np.ndarray:
    """Noise that swells, or sparse crackles."""
    noise = random.standard_normal(length) * np.exp(
        smooth_curve(random, length, random.integers(2, 12)) * random.random()
    )
    return _coloured(random, noise * np.exp(random.standard_normal(length) * max(0, random.uniform(-2, 3))))


def _coloured(random: Generator, sound: np.ndarray) -> np.ndarray:
    spectrum = np.fft.rfft(sound.astype(np.float32))
    slope = (np.arange(len(spectrum)) + log_uniform(random, 50, 2000)) ** -random.uniform(0, 1.8)
    ripple = smooth_curve(random, len(spectrum), round(log_uniform(random, 4, 150))) * random.uniform(0.2, 1)
    return np.fft.irfft(spectrum * (slope * np.exp(ripple)).astype(np.float32))
