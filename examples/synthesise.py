"""Write five seconds of a ticking clock to a WAV file, for `make demo`: python synthesise.py clock.wav"""

import sys

import numpy as np
import soundfile

RATE = 44_100

random = np.random.default_rng(0)
time = np.arange(5 * RATE) / RATE
since_tick = (time - 0.2) % 0.5
ring = sum(np.sin(2 * np.pi * pitch * since_tick) for pitch in (1_300, 2_100, 3_400)) / 3
tick = (ring + 0.5 * random.standard_normal(len(time))) * np.exp(-since_tick / 0.012)
soundfile.write(sys.argv[1], 0.3 * tick + 0.001 * random.standard_normal(len(time)), RATE)
print(f"Wrote a synthesised ticking clock to {sys.argv[1]}")
