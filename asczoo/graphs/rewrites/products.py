"""Rules that run wide 3×3 convolutions with fewer multiplications, as matrix products with the channels last."""

import numpy as np

from asczoo.graphs.graph import Node
from asczoo.graphs.rewrites.convolutions import Convolution
from asczoo.graphs.rewrites.rules import TO_FIRST, TO_LAST, Band, Rewriter

_KERNEL, _TILE, _PATCH = 3, 4, 6
# Where Winograd's polynomials are evaluated, beside infinity. These round less than the usual 0, ±1, ±2.
_POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)
# Of inputs·outputs / (inputs + outputs). With fewer channels the transforms cost more than they save.
_LEAST_CHANNELS = 28
# With fewer tiles, reading the fourfold weights costs more.
_LEAST_TILES = 36
# About so many are worked on at a time, to stay in the cache.
_TILES_AT_ONCE = 128


def winograd(rewriter: Rewriter, node: Node) -> str | None:
    """Winograd's F(4×4, 3×3), after Lavin and Gray (2016): 36 products for a tile of outputs that would take 144.

    The convolution of a 6×6 patch d by a kernel g is Aᵀ·[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]·A.
    """
    convolution, result = Convolution.of(node), rewriter.map_shape(node.outputs[0])
    if not (convolution and result and convolution.is_plain(_KERNEL)):
        return None
    (outputs, inputs), (bins, frames) = convolution.weight.shape[:2], result[2:]
    if inputs * outputs / (inputs + outputs) < _LEAST_CHANNELS or bins // _TILE * (frames // _TILE) < _LEAST_TILES:
        return None

    add, rows, patches = rewriter.add, _rows(rewriter, convolution), _patches(bins, frames, _TILE)
    of_patches = np.linalg.inv(_powers(_PATCH).astype(float)).T.astype(np.float32)
    of_kernels, of_products = np.kron(_powers(_KERNEL), _powers(_KERNEL)), _powers(_TILE).T
    kernels = of_kernels @ convolution.weight.transpose(2, 3, 1, 0).reshape(_KERNEL**2, -1)
    shared_kernels = add("Identity", kernels.reshape(-1, inputs, outputs))
    biases = add("Identity", np.tile(convolution.bias, (frames, 1)))  # a sum is faster over long rows
    bands: list[Band] = []
    count = np.clip(round(patches[..., 0, 0].size / _TILES_AT_ONCE), 1, len(patches))
    for band in np.array_split(patches, count):
        x = add("Gather", rows, band.reshape(-1, _PATCH**2).T, axis=1)
        x = add("MatMul", of_patches, add("Reshape", x, [0, _PATCH, -1]))
        x = add("MatMul", of_patches, add("Reshape", x, [0, _PATCH, _PATCH, -1]))
        x = add("MatMul", add("Reshape", x, [0, _PATCH**2, -1, inputs]), shared_kernels)
        x = add("MatMul", of_products, add("Reshape", x, [0, _PATCH, -1]))
        x = add("MatMul", of_products, add("Reshape", x, [0, _TILE, _PATCH, -1]))
        places = band[..., 1:-1, 1:-1].reshape(-1, _TILE**2).T.ravel()
        order = np.argsort(places)[: np.count_nonzero(places < bins * frames)].reshape(-1, frames)
        x = add("Gather", add("Reshape", x, [0, -1, outputs]), order, axis=1)
        start = bands[-1].stop if bands else 0
        bands.append(Band(add("Add", x, biases), start, start + len(order)))
    return rewriter.join(bands)


def blend_kernels(rewriter: Rewriter, node: Node) -> str | None:
    """Σₖ πₖ(bin)·(Wₖ ∗ x), where one convolution gives every term, as one convolution by each bin's Σₖ πₖ·Wₖ."""
    terms = _terms(rewriter, node)
    split = rewriter.feeder(terms[0], "Split") if terms else None
    convolution, result = Convolution.of(rewriter.feeder(split, "Conv")), rewriter.map_shape(node.outputs[0])
    if not (split and convolution and result and convolution.is_plain(_KERNEL)) or convolution.bias.any():
        return None
    (_, outputs, bins, frames), add = result, rewriter.add
    shapes = [[rewriter.map_shape(value) for value in term.inputs] for term in terms]
    if shapes != [[result, (1, 1, bins, 1)]] * len(terms) or [term.inputs[0] for term in terms] != split.outputs:
        return None
    if split.attributes["axis"] != 1:
        return None
    kernels = np.stack(np.split(convolution.weight, len(terms))).transpose(0, 3, 4, 2, 1).reshape(len(terms), -1)
    blended = add("MatMul", add("Concat", *(term.inputs[1] for term in terms), axis=3), kernels)
    x = add("Gather", _rows(rewriter, convolution), _patches(bins, frames, 1), axis=1)
    x = add("MatMul", add("Reshape", x, [0, bins, frames, -1]), add("Reshape", blended, [0, bins, -1, outputs]))
    return add("Transpose", x, perm=TO_FIRST)


def _terms(rewriter: Rewriter, node: Node) -> list[Node]:
    """The products that ((a + b) + c) + ... sums, or none if it is anything else."""
    if node.kind != "Add" or not (last := rewriter.feeder(node, "Mul", 1)):
        return []
    first, earlier = rewriter.feeder(node, "Mul"), rewriter.feeder(node, "Add")
    before = [first] if first else _terms(rewriter, earlier) if earlier else []
    return [*before, last] if before else []


def _rows(rewriter: Rewriter, convolution: Convolution) -> str:
    """Its input as (batch, bins·frames + 1, channels), where the last row is zeros."""
    add, bands = rewriter.add, [band.value for band in rewriter.bands(convolution.source)]
    parts = bands or [add("Transpose", convolution.source, perm=TO_LAST)]
    *others, last = (add("Reshape", part, [0, -1, convolution.weight.shape[1]]) for part in parts)
    last = add("Pad", last, [0, 1], None, [1])
    return add("Concat", *others, last, axis=1) if others else last


def _patches(bins: int, frames: int, tile: int) -> np.ndarray:
    """Which of `_rows` each square of `tile` outputs reads, (squares down, squares across, tile + 2, tile + 2)."""
    positions = np.arange(bins * frames).reshape(bins, frames)
    padded = np.pad(positions, [(1, 1 + -size % tile) for size in positions.shape], constant_values=positions.size)
    return np.lib.stride_tricks.sliding_window_view(padded, (tile + 2, tile + 2))[::tile, ::tile]


def _powers(terms: int) -> np.ndarray:
    """(6, terms): a polynomial's coefficients to its values at the points, and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]]).astype(np.float32)
