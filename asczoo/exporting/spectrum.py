"""`LogMel.mel` as ONNX operators.

ONNX Runtime's STFT takes longer than a whole network, and a dense mel product costs more MACs than one. Here the
transform of size N = N₁·N₂ is two small matrix products, and each band of filters reads only its own bins. The tables
are written as formulas that a runtime evaluates once on loading, since they would far outweigh the network.
"""

import math

import numpy as np

from asczoo.exporting.graph import FLOAT, Graph
from asczoo.frontend import LogMel

# Narrower bands skip more zeros, but each costs two operators.
_BAND_MELS = 16


def mel_energies(graph: Graph, frontend: LogMel, waveform: str, samples: int) -> str:
    """Add `frontend.mel` for `waveform` (batch, `samples`) and return its result, (batch, 1, mels, frames)."""
    size = frontend.fft_size
    # The best N₂ is about half the root of N, as the second product is complex.
    columns = max(divisor for divisor in range(1, math.isqrt(size // 2) + 1) if size % divisor == 0)
    frames, count, length = _windowed_frames(graph, frontend, waveform, samples, columns)
    power = _power(graph, frames, length, size // columns, columns)
    spectrum = power if frontend.settings["power"] == 2 else graph.add("Sqrt", power)
    bands = []
    for filters in np.split(frontend.filter_bank.numpy().T, range(_BAND_MELS, frontend.mels, _BAND_MELS)):
        bins = np.flatnonzero(filters.any(axis=0)) if filters.any() else np.array([0])
        heard = graph.add("Gather", spectrum, _places(bins, size // columns, columns))
        bands.append(graph.add("MatMul", _sparse(graph, filters[:, bins]), heard))
    mel = graph.add("Reshape", graph.add("Concat", *bands, axis=0), [frontend.mels, -1, 1, count])
    return graph.add("Transpose", mel, perm=[1, 2, 0, 3])


def _windowed_frames(graph: Graph, frontend: LogMel, x: str, samples: int, multiple: int) -> tuple[str, int, int]:
    """(batch, frames, length), the number of frames, and that length: the window's, up to a `multiple`.

    The zeros that centre the window in its frame are left out, since a shift does not change the power.
    """
    settings, hop, half = frontend.settings, frontend.hop_size, frontend.fft_size // 2
    if samples < half + 2:
        x, samples = graph.add("Pad", x, [0, 0, 0, half + 2 - samples]), half + 2
    if settings["preemphasis"]:
        earlier = graph.add("Mul", graph.add("Slice", x, [0], [-1], [1]), float(settings["preemphasis"]))
        x, samples = graph.add("Sub", graph.add("Slice", x, [1], [samples], [1]), earlier), samples - 1
    count = min(1 + (samples + 2 * half - frontend.fft_size) // hop, settings["max_frames"] or samples + 1)
    margin = (frontend.fft_size - settings["window_size"]) // 2
    length = -(-settings["window_size"] // multiple) * multiple
    window = np.pad(frontend.window.numpy()[margin:], (0, length))[:length]

    # A frame is a run of whole hops, which are copied as blocks.
    hops = -(-length // hop)
    x = graph.add("Pad", x, [0, half - margin, 0, half], mode="reflect")
    x = graph.add("Pad", x, [0, 0, 0, (count + hops - 1) * hop - (samples + 2 * half - margin)])
    runs = (np.arange(count)[:, None] + np.arange(hops)).astype(np.int32)
    x = graph.add("Gather", graph.add("Reshape", x, [0, count + hops - 1, hop]), runs, axis=1)
    x = graph.add("Slice", graph.add("Reshape", x, [0, count, hops * hop]), [0], [length], [2])
    return graph.add("Mul", x, window), count, length


def _power(graph: Graph, frames: str, length: int, rows: int, columns: int) -> str:
    """The power of each frame at bin k₁ + N₁·k₂, as (k₁·N₂ + k₂, batch·frames), where N₁ is `rows` and N₂ `columns`.

    With sample n₁·N₂ + n₂, the first product sums over n₁ and the second over n₂. The input is real, so k₁ need only
    reach N₁ / 2.
    """
    kept, size = rows // 2 + 1, rows * columns
    first = np.arange(kept).reshape(-1, 1, 1)
    # Along the axis of real and imaginary parts, a quarter turn makes the cosine minus the sine.
    parts = np.array([0, 1])
    inner = _cosine(graph, first, np.arange(length // columns), rows, parts[:, None])
    x = graph.add("Reshape", frames, [-1, length // columns, columns])
    x = graph.add("MatMul", graph.add("Reshape", inner, [2 * kept, -1]), x)
    x = graph.add("Transpose", graph.add("Reshape", x, [-1, kept, 2 * columns]), perm=[1, 0, 2])

    bins = (first + rows * np.arange(columns)).reshape(kept, 1, columns, 1, 1)
    outer = _cosine(graph, bins, np.arange(columns), size, (parts[:, None] - parts).reshape(2, 1, 2, 1))
    outer = graph.add("Reshape", outer, [kept, 2 * columns, 2 * columns])
    x = graph.add("MatMul", outer, graph.add("Transpose", x, perm=[0, 2, 1]))
    x = graph.add("Reshape", graph.add("Mul", x, x), [kept, 2, -1])
    x = graph.add("ReduceSum", x, [1], keepdims=0)
    return graph.add("Reshape", x, [kept * columns, -1])


def _cosine(graph: Graph, bins: np.ndarray, samples: np.ndarray, size: int, quarters: np.ndarray) -> str:
    """cos(2π·(bins·samples / size + quarters / 4)), broadcast. Whole turns are dropped in integers, for accuracy."""
    steps = graph.add("Mul", (4 * bins).astype(np.int32), samples.astype(np.int32))
    steps = graph.add("Add", steps, ((quarters + 2) * size).astype(np.int32))
    steps = graph.add("Sub", graph.add("Mod", steps, np.int32(4 * size)), np.int32(2 * size))
    return graph.add("Cos", graph.add("Mul", graph.add("Cast", steps, to=FLOAT), math.pi / 2 / size))


def _places(bins: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Where `_power` has each of `bins`: its own place, or that of its mirror image."""
    bins = np.where(bins % rows > rows // 2, rows * columns - bins, bins)
    return (bins % rows * columns + bins // rows).astype(np.int32)


def _sparse(graph: Graph, matrix: np.ndarray) -> str:
    """A constant that is mostly zeros."""
    places = np.flatnonzero(matrix).astype(np.int32)
    zeros = graph.add("ConstantOfShape", [matrix.size])
    return graph.add("Reshape", graph.add("ScatterElements", zeros, places, matrix.ravel()[places]), list(matrix.shape))
