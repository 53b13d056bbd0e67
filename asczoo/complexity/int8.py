"""What `quantize` stores."""

from collections.abc import Mapping

from torch import nn


def int8_bytes(network: nn.Module, folds: Mapping[str, str]) -> dict[str, int]:
    """Module path -> bytes of its parameters and scales in INT8. `folds` maps layers to the norms folded into them."""
    sizes: dict[str, int] = {}
    for name, parameter in network.named_parameters():
        path = name.rpartition(".")[0]
        if path not in folds.values():
            width = 1 if parameter.ndim > 1 else min(2, parameter.element_size())
            sizes[path] = sizes.get(path, 0) + parameter.numel() * width + (4 if parameter.ndim > 1 else 0)
    for path in folds:
        layer = network.get_submodule(path)
        if layer.bias is None:
            sizes[path] += 2 * len(layer.get_parameter("weight"))
    return sizes
