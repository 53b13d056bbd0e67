"""Rewrite a traced network for ONNX Runtime's CPU kernels. The results are the same, but for rounding.

Those kernels hold maps in blocks of channels only between convolutions, pools, resizes and sums of equal shapes, and
they are slow at reducing or broadcasting over short rows. Files for other runtimes are better left as traced.
"""

from asczoo.graphs.graph import Graph
from asczoo.graphs.rewrites import channels_last, convolutions, long_rows, products, reductions
from asczoo.graphs.rewrites.rules import apply_rules

# The rules of a pass see each other's results.
_PASSES = (
    [convolutions.fold_norm],
    [convolutions.merge_pointwise],
    [convolutions.split_multiplier],
    [convolutions.pad_depthwise],
    [products.blend_kernels],
    [products.winograd, channels_last.stay_last],
    [reductions.standardize_bins],
    [reductions.mean_of_channels],
    [reductions.mean_as_pool],
    [reductions.widen_strips],
)


def rewrite(graph: Graph) -> Graph:
    """Rewrite a graph from `trace` in place, and return it."""
    for rules in _PASSES:
        apply_rules(graph, *rules)
    long_rows.swap_axes(graph)
    return graph
