"""LogMel against torchaudio's MelSpectrogram plus a log, on one CPU thread: python benchmarks/frontend.py"""

from functools import partial

import torch
import torchaudio
from timing import best_times, print_table

import asczoo

# Sample rate, FFT, window, hop, mels and seconds.
CASES = {
    "DCASE baseline, 1 s": (32_000, 4096, 3072, 500, 256, 1),
    "BC-PACN, 1 s": (44_100, 4096, 4096, 682, 256, 1),
    "SE-Trans, 10 s": (44_100, 2048, 1764, 882, 64, 10),
    "CRNN, 10 s": (16_000, 2048, 2048, 256, 128, 10),
    "FFT 1024 at 16 kHz, 2 s": (16_000, 1024, 512, 160, 128, 2),
}


def main() -> None:
    torch.set_num_threads(1)
    asczoo.training.keep_freed_memory()
    rows = []
    for name, (rate, fft, window, hop, mels, seconds) in CASES.items():
        ours = asczoo.LogMel(rate, fft_size=fft, window_size=window, hop_size=hop, mels=mels)
        mel = torchaudio.transforms.MelSpectrogram(rate, fft, window, hop, n_mels=mels)
        for batch in (1, 64):
            waveform = 0.1 * torch.randn(batch, rate * seconds)

            def theirs(waveform=waveform, mel=mel):
                return (mel(waveform) + 1e-5).log()

            error = (ours(waveform)[:, 0] - theirs()).abs().max()
            slow, fast = best_times([theirs, partial(ours, waveform)], rounds=200 if batch == 1 else 4)
            rows.append([name, batch, f"{1e3 * slow:.2f}", f"{1e3 * fast:.2f}", f"{slow / fast:.1f}x", f"{error:.0e}"])
    print_table(["settings", "batch", "torchaudio, ms", "LogMel, ms", "speed-up", "largest difference"], rows)


if __name__ == "__main__":
    main()
