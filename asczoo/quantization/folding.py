"""Take the batch norms out of a network that is about to be quantized."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from asczoo.complexity.int8 import FOLDED_SHIFT, is_plain_norm
from asczoo.quantization.layers import ChannelAffine


@torch.no_grad()
def fold_norms(network: nn.Module, folds: Mapping[str, str]) -> None:
    """Merge each norm of `folds`, layer path -> norm path, into its layer. The others become a `ChannelAffine`.

    A layer without a bias gets a `FOLDED_SHIFT`, which takes effect once it is a `QuantizedLayer`.
    """
    replacements: dict[nn.Module, nn.Module] = {}
    for layer_path, norm_path in folds.items():
        layer: Any = network.get_submodule(layer_path)
        norm = network.get_submodule(norm_path)
        gain, shift = _gain_and_shift(norm)
        layer.weight = nn.Parameter(layer.weight * gain.view(-1, *[1] * (layer.weight.ndim - 1)))
        if layer.bias is None:
            layer.register_parameter(FOLDED_SHIFT, nn.Parameter(shift))
        else:
            layer.bias = nn.Parameter(layer.bias * gain + shift)
        replacements[norm] = nn.Identity()
    for path, module in list(network.named_modules(remove_duplicate=False)):
        if is_plain_norm(module):
            if module not in replacements:
                replacements[module] = ChannelAffine(*_gain_and_shift(module))
            network.set_submodule(path, replacements[module].train(module.training))


def _gain_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    gain = (1 if norm.weight is None else norm.weight) / (norm.running_var + norm.eps).sqrt()
    return gain, (0 if norm.bias is None else norm.bias) - norm.running_mean * gain
