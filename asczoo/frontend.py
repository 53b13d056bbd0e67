"""The log-mel front end of every model."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from asczoo.audio import check_sample_rate
from asczoo.errors import ModelError
from asczoo.mel_filters import LOG_FACTORS, mel_filters

MAX_FFT_SIZE = 16_384
MAX_MELS = 1_024

_CHOICES = {
    "window": ("hann", "hamming"),
    "power": (1, 2),
    "mel_scale": ("htk", "slaney", "kaldi"),
    "log": tuple(LOG_FACTORS),
    "normalize": (None, "standard", "min_max"),
}
# The CPU processes this many samples of frames at a time, so that a spectrum is still in cache for the mel filters.
_BLOCK_SAMPLES = 300_000


class LogMel(nn.Module):
    """Waveform (batch, samples) -> log-mel spectrogram (batch, channels, mels, frames), always computed in fp32.

    The defaults are those of the DCASE 2024 Task 1 baseline. Frames are centred, with reflection at the ends, so there
    are 1 + samples // hop_size of them. `forward` is `finish(compress(mel(waveform)))`; augmentations go in between.

    Args:
        sample_rate: The sample rate of the waveform, in Hz.
        fft_size: The number of samples in a frame.
        window_size: The length of the window function, which is centred in the frame. If `None`, three quarters of
            `fft_size`.
        hop_size: The number of samples between the starts of two frames.
        mels: The number of triangular mel filters.
        min_frequency: The lower edge of the first filter, in Hz.
        max_frequency: The upper edge of the last filter, in Hz. If `None`, half the sample rate.
        window: The window function.
        periodic: Whether the window is periodic or symmetric.
        power: 2 applies the filters to the power spectrum, and 1 to the magnitude spectrum.
        mel_scale: With "htk" and "slaney", the filters are triangular in Hz. "kaldi" is the "htk" scale with filters
            that are triangular in mels.
        mel_norm: Whether each filter has unit area in Hz (Slaney's normalisation), in place of unit height.
        preemphasis: The coefficient a in x[n + 1] − a·x[n]. It is applied first, and shortens the clip by one sample.
        max_frames: Frames after this many are dropped.
        relative: Whether to divide a clip's mel energies by their maximum before the log, so that gain has no effect.
        log: ln(x), log10(x), 10·log10(x) or 20·log10(x), of max(mel + offset, floor).
        offset: Added before the log.
        floor: The minimum value before the log.
        limits: The minimum and maximum value after the log.
        shift: Added after the limits.
        scale: A factor after the shift.
        normalize: For each clip and channel, "standard" gives mean 0 and variance 1, and "min_max" the range −1 to 1.
        deltas: Whether to add a second channel with the time derivative, estimated over five frames.
        remove_dc: Whether to subtract from each frame its mean, weighted by the window, so that a microphone's DC
            offset has no effect. A clip that is too short is then padded with its mean and not with zeros.
    """

    window: Tensor
    filter_bank: Tensor

    def __init__(
        self,
        sample_rate: int = 32_000,
        *,
        fft_size: int = 4096,
        window_size: int | None = None,
        hop_size: int = 500,
        mels: int = 256,
        min_frequency: float = 0.0,
        max_frequency: float | None = None,
        window: Literal["hann", "hamming"] = "hann",
        periodic: bool = True,
        power: int = 2,
        mel_scale: Literal["htk", "slaney", "kaldi"] = "htk",
        mel_norm: bool = False,
        preemphasis: float = 0.0,
        max_frames: int | None = None,
        relative: bool = False,
        log: Literal["natural", "log10", "power_db", "amplitude_db"] = "natural",
        offset: float = 1e-5,
        floor: float = 0.0,
        limits: tuple[float, float] | list[float] | None = None,
        shift: float = 0.0,
        scale: float = 1.0,
        normalize: Literal["standard", "min_max"] | None = None,
        deltas: bool = False,
        remove_dc: bool = False,
    ) -> None:
        super().__init__()
        sample_rate = check_sample_rate(sample_rate, "LogMel")
        window_size = fft_size * 3 // 4 if window_size is None else window_size
        max_frequency = sample_rate / 2 if max_frequency is None else max_frequency
        limits = None if limits is None else list(limits)
        resolved = locals()
        #: Every argument, resolved: `LogMel(**settings)` is the same front end.
        self.settings: dict[str, Any] = {name: resolved[name] for name in inspect.signature(LogMel).parameters}
        _check(self.settings)
        self.sample_rate, self.fft_size, self.hop_size, self.mels = sample_rate, fft_size, hop_size, mels
        self.channels = 2 if deltas else 1

        taper = (torch.hann_window if window == "hann" else torch.hamming_window)(window_size, periodic, device="cpu")
        margin = fft_size - window_size
        edges = min_frequency, max_frequency
        filter_bank = torch.from_numpy(mel_filters(sample_rate, fft_size, mels, *edges, mel_scale, mel_norm))
        self.register_buffer("window", functional.pad(taper.float(), (margin // 2, margin - margin // 2)), False)
        self.register_buffer("filter_bank", filter_bank, False)
        self._taps: list[Any] = [bytearray()]  # the bytes of the filter bank, then its taps

    def forward(self, waveform: Tensor) -> Tensor:
        """(batch, samples) -> (batch, channels, mels, frames)."""
        return self.finish(self.compress(self.mel(waveform)))

    def mel(self, waveform: Tensor) -> Tensor:
        """(batch, samples) -> mel energies before the log, (batch, 1, mels, frames)."""
        check_waveform(waveform)
        if torch.is_autocast_enabled(waveform.device.type):
            with torch.autocast(waveform.device.type, enabled=False):
                return self.mel(waveform)
        frames = self._frames(waveform.float())
        plain = frames.is_cpu and not (frames.requires_grad or torch.compiler.is_compiling() or torch.jit.is_tracing())
        return (self._sparse(frames, self._current_taps()) if plain else self._dense(frames)).unsqueeze(1)

    def compress(self, mel: Tensor) -> Tensor:
        """Mel energies -> their log, both (batch, 1, mels, frames)."""
        settings = self.settings
        if settings["relative"]:
            mel = mel / mel.amax(dim=(2, 3), keepdim=True).clamp(min=1e-10)
        if settings["offset"]:
            mel = mel + settings["offset"]
        if settings["floor"]:
            mel = mel.clamp(min=settings["floor"])
        log_mel = mel.log()
        if settings["log"] != "natural":
            log_mel = log_mel * LOG_FACTORS[settings["log"]]
        if settings["limits"]:
            log_mel = log_mel.clamp(*settings["limits"])
        if settings["shift"] or settings["scale"] != 1:
            log_mel = (log_mel + settings["shift"]) * settings["scale"]
        return log_mel

    def finish(self, log_mel: Tensor) -> Tensor:
        """Normalise and add deltas: (batch, 1, mels, frames) -> (batch, channels, mels, frames)."""
        features = self._normalize(log_mel.contiguous())
        if not self.settings["deltas"]:
            return features
        padded = functional.pad(features, (2, 2, 0, 0), mode="replicate")
        deltas = (padded[..., 3:-1] - padded[..., 1:-3] + 2 * (padded[..., 4:] - padded[..., :-4])) / 10
        return torch.cat([features, self._normalize(deltas)], dim=1)

    def _frames(self, waveform: Tensor) -> Tensor:
        """(batch, samples) -> a view (batch, frames, fft_size)."""
        half = self.fft_size // 2
        if waveform.shape[1] < half + 2:  # too short to reflect
            waveform = functional.pad(waveform, (0, half + 2 - waveform.shape[1]))
        if self.settings["preemphasis"]:
            waveform = waveform[:, 1:] - self.settings["preemphasis"] * waveform[:, :-1]
        padded = torch.cat([waveform[:, 1 : half + 1].flip(1), waveform, waveform[:, -half - 1 : -1].flip(1)], dim=1)
        frames = padded.unfold(1, self.fft_size, self.hop_size)
        return frames[:, : self.settings["max_frames"]] if self.settings["max_frames"] else frames

    def _spectrum(self, frames: Tensor) -> Tensor:
        """(batch, frames, fft_size) -> real and imaginary parts, (batch, frames, bins, 2)."""
        windowed = frames * self.window
        if self.settings["remove_dc"]:
            windowed.addcmul_(windowed.sum(dim=2, keepdim=True), self.window / -self.window.sum())
        return torch.view_as_real(torch.fft.rfft(windowed))

    def _dense(self, frames: Tensor) -> Tensor:
        """(batch, frames, fft_size) -> (batch, mels, frames), for a GPU, a compiler or a gradient."""
        parts = self._spectrum(frames)
        power = parts[..., 0].square() + parts[..., 1].square()
        # The clamp keeps the gradient of the root finite in silence.
        spectrum = power if self.settings["power"] == 2 else power.clamp(min=1e-30).sqrt()
        return (spectrum @ self.filter_bank).transpose(1, 2)

    def frozen_mel(self) -> Callable[[Tensor], Tensor]:
        """Return a faster `mel` for fp32 CPU waveforms without gradients. It ignores later edits to the filter bank."""
        taps = self._current_taps()
        return lambda waveform: self._sparse(self._frames(waveform), taps).unsqueeze(1)

    def _current_taps(self) -> Sequence[Tensor]:
        """The filter bank's nonzero weights as `embedding_bag` takes them. They are found again if it was edited."""
        content = self.filter_bank.detach().contiguous().numpy().data
        if self._taps[0] != content:
            filters, bins = self.filter_bank.T.nonzero().T.contiguous()
            firsts = torch.searchsorted(filters, torch.arange(self.mels, device="cpu"))
            self._taps[:] = bytearray(content), bins, firsts, self.filter_bank[bins, filters]
        return self._taps[1:]

    def _sparse(self, frames: Tensor, taps: Sequence[Tensor]) -> Tensor:
        """Compute what `_dense` does, on the CPU. Each bin is in only two filters, so most products can be skipped.

        On a CPU, the dense product would cost more than a whole network.
        """
        for axis, axis_out in ((0, 0), (1, 2)):
            blocks = min(frames.shape[axis], -(-frames.numel() // _BLOCK_SAMPLES))
            if blocks > 1:
                return torch.cat([self._sparse(block, taps) for block in frames.chunk(blocks, axis)], axis_out)
        # Squaring the parts is far cheaper than a complex abs, and their sum can transpose as it goes.
        real, imaginary = self._spectrum(frames).square_().flatten(0, 1).permute(2, 1, 0)
        spectrum = torch.add(real, imaginary, out=real.new_empty(real.shape))
        if self.settings["power"] == 1:
            spectrum.sqrt_()
        bins, first_of_filter, weights = taps
        mel = functional.embedding_bag(bins, spectrum, first_of_filter, mode="sum", per_sample_weights=weights)
        return mel.unflatten(1, frames.shape[:2]).transpose(0, 1)

    def _normalize(self, features: Tensor) -> Tensor:
        if self.settings["normalize"] == "standard":
            centred = features - features.mean(dim=(2, 3), keepdim=True)
            return centred * torch.rsqrt(centred.square().mean(dim=(2, 3), keepdim=True) + 1e-6)
        if self.settings["normalize"] == "min_max":
            raised = features - features.amin(dim=(2, 3), keepdim=True)
            return raised * (2 / (raised.amax(dim=(2, 3), keepdim=True) + 1e-8)) - 1
        return features

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "LogMel":
        return super()._apply(keeping_precision(fn), recurse)

    def extra_repr(self) -> str:
        return f"sample_rate={self.sample_rate}, fft_size={self.fft_size}, hop_size={self.hop_size}, mels={self.mels}"


def keeping_precision(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Let a module conversion move a tensor but not cast it: the power spectrum of a loud sine overflows fp16."""

    def move(tensor: Tensor) -> Tensor:
        converted = convert(tensor)
        return converted if converted.dtype == tensor.dtype else tensor.to(converted.device)

    return move


def check_waveform(waveform: Tensor) -> None:
    """Refuse anything but a float tensor (batch, samples)."""
    if not isinstance(waveform, Tensor) or waveform.ndim != 2 or not waveform.is_floating_point():
        found = f"{waveform.dtype} {tuple(waveform.shape)}" if isinstance(waveform, Tensor) else type(waveform).__name__
        raise ModelError(
            f"expected a float tensor (batch, samples), got {found}; asczoo.predict takes files and arrays"
        )


def _check(settings: dict[str, Any]) -> None:
    for name, choices in _CHOICES.items():
        if settings[name] not in choices:
            raise ModelError(f"LogMel: {name} is {settings[name]!r}; choose from {', '.join(map(repr, choices))}")
    largest = {
        "fft_size": MAX_FFT_SIZE,
        "window_size": settings["fft_size"],
        "hop_size": MAX_FFT_SIZE,
        "mels": MAX_MELS,
    }
    for name, limit in largest.items():
        if not isinstance(settings[name], int) or not 1 <= settings[name] <= limit:
            raise ModelError(f"LogMel: {name} is {settings[name]!r}; it must be a whole number from 1 to {limit:,}")
    if not 0 <= settings["min_frequency"] < settings["max_frequency"] <= settings["sample_rate"] / 2:
        raise ModelError("LogMel: the frequencies must satisfy 0 <= min_frequency < max_frequency <= sample_rate / 2")
    if settings["offset"] < 0 or settings["offset"] + settings["floor"] <= 0:
        raise ModelError("LogMel: offset or floor must be positive, or the log of silence is infinite")
