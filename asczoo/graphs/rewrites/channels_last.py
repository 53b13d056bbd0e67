"""Keep a map's channels last once they are, since moving them back and forth costs more than most operators.

A large map comes as bands of bins, which stay apart for as long as they can, since a band fits the cache.
"""

import numpy as np

from asczoo.graphs.graph import Node
from asczoo.graphs.rewrites.rules import TO_FIRST, TO_LAST, Band, Rewriter


def stay_last(rewriter: Rewriter, node: Node) -> str | None:
    """Run an operator before its map's channels are moved back, and move those of its result."""
    maps = [value for value in node.inputs if rewriter.map_shape(value)]
    source = next((value for value in maps if rewriter.as_last(value)), None)
    if source is None:
        return None
    bands = rewriter.bands(source)
    if node.kind in ("Relu", "Add", "Mul") and len(maps) == len(node.inputs):
        if not bands:
            result = rewriter.add(node.kind, *(_moved(rewriter, value) for value in maps))
            return rewriter.add("Transpose", result, perm=TO_FIRST)
        parts = zip(bands, *(_cut(rewriter, value, bands) for value in maps), strict=True)
        return rewriter.join([band._replace(value=rewriter.add(node.kind, *values)) for band, *values in parts])
    if node.kind == "AveragePool":
        return _pool(rewriter, node, bands)
    axes = [2, 3] if node.kind == "GlobalAveragePool" else rewriter.mean_axes(node)
    return _mean(rewriter, source, axes) if axes and axes[0] >= 2 else None


def _moved(rewriter: Rewriter, value: str | np.ndarray) -> str:
    if moved := rewriter.as_last(value):
        return moved
    add, (_, channels, bins, frames) = rewriter.add, rewriter.map_shape(value)
    if min(bins, frames) > 1:
        return add("Transpose", value, perm=TO_LAST)
    return add("Reshape", _turned(rewriter, value, channels), [0, bins, frames, channels])


def _turned(rewriter: Rewriter, strip: str | np.ndarray, rows: int) -> str:
    """A strip's matrix, transposed. With four axes, the runtime can take ten times as long."""
    return rewriter.add("Transpose", rewriter.add("Reshape", strip, [0, rows, -1]), perm=[0, 2, 1])


def _cut(rewriter: Rewriter, value: str | np.ndarray, like: list[Band]) -> list[str]:
    """The part of a map or strip that goes with each band, with the channels last."""
    own = rewriter.bands(value)
    if [band.stop for band in own] == [band.stop for band in like]:
        return [band.value for band in own]
    moved = _moved(rewriter, value)
    if rewriter.map_shape(value)[2] == 1:
        return [moved] * len(like)
    return [rewriter.add("Slice", moved, [band.start], [band.stop], [1]) for band in like]


def _pool(rewriter: Rewriter, node: Node, bands: list[Band]) -> str | None:
    """A pool of each band, if none of its windows lies in two."""
    add, height = rewriter.add, node.attributes["kernel_shape"][0]
    overlaps = node.attributes["strides"][0] != height or any(node.attributes.get("pads", ()))
    if not bands or overlaps or any(band.stop % height for band in bands):
        return None
    pooled = []
    for value, start, stop in bands:
        x = add(node.kind, add("Transpose", value, perm=TO_FIRST), **node.attributes)
        pooled.append(Band(add("Transpose", x, perm=TO_LAST), start // height, stop // height))
    return rewriter.join(pooled)


def _mean(rewriter: Rewriter, source: str | np.ndarray, axes: list[int]) -> str:
    """A mean over the bins, the frames or both, as a matrix product for each band."""
    add, shape, means = rewriter.add, rewriter.map_shape(source), []
    _, channels, bins, frames = shape
    for value, start, stop in rewriter.bands(source) or [Band(rewriter.as_last(source), 0, bins)]:
        count = (stop - start if 2 in axes else 1) * (frames if 3 in axes else 1)
        rows = add("Reshape", value, [0, stop - start if axes == [3] else 1, count, -1])
        means.append(add("MatMul", np.full((1, count), 1 / np.prod(np.take(shape, axes)), np.float32), rows))
    mean = add("Sum", *means) if 2 in axes else add("Concat", *means, axis=1)
    sizes = [1 if axis in axes else shape[axis] for axis in (2, 3)]
    return add("Reshape", _turned(rewriter, mean, max(sizes)), [0, channels, *sizes])
