"""Write five seconds of a siren to a WAV file, for `make demo`: python synthesise.py siren.wav"""

import sys

import numpy as np
import soundfile

RATE = 44_100

time = np.arange(5 * RATE) / RATE
pitch = 1_000 + 350 * np.sin(2 * np.pi * 0.4 * time)
phase = 2 * np.pi * np.cumsum(pitch) / RATE
wail = sum(np.sin(harmonic * phase) / harmonic**2 for harmonic in (1, 2, 3))
soundfile.write(sys.argv[1], 0.3 * wail + 0.01 * np.random.default_rng(0).standard_normal(len(time)), RATE)
print(f"Wrote a synthesised siren to {sys.argv[1]}")
