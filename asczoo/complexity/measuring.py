"""One recorded forward pass, and the figures that follow from it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from asczoo.complexity.flow import find_folds
from asczoo.complexity.inputs import Example
from asczoo.complexity.int8 import int8_bytes
from asczoo.complexity.peers import first_line
from asczoo.complexity.recorder import Recorder, Step
from asczoo.complexity.report import Layer
from asczoo.complexity.state import inspecting
from asczoo.complexity.weights import Inventory, layer_name
from asczoo.errors import ModelError

WIDTHS = {"fp32": 4, "fp16": 2, "int8": 1}


@dataclass(frozen=True)
class Measurement:
    """A pass and the network's weights. Its methods hold only inside `measured`, where lazy weights exist."""

    network: nn.Module
    example: Example
    result: Any
    recording: Recorder
    inventory: Inventory

    @property
    def is_int8(self) -> bool:
        """Whether no kernel or weight matrix takes more than a byte a value."""
        return not any(item.is_kernel and item.bytes >= 2 * item.count for item in self.inventory.items)

    @property
    def uncounted(self) -> tuple[str, ...]:
        findings = [*self.recording.uncounted, *self.inventory.hidden]
        return tuple(f"{what} in {layer}" if layer else what for what, layer in findings)

    def sizes(self, precision: str | None) -> Counter[str]:
        """Layer -> `param_bytes`, as stored or at a precision."""
        sizes: Counter[str] = Counter()
        items = [item for item in self.inventory.items if item.role in ("parameter", "constant", "scale")]
        is_quantized = self.is_int8 and any(item.is_kernel for item in items)
        if precision == "int8" and not is_quantized and not self.inventory.hidden:
            for path, size in int8_bytes(self.network, find_folds(self.network, self.recording)).items():
                sizes[layer_name(path)] += size
            items = [item for item in items if not item.is_registered]  # the rest stays as it is
        for item in items:
            is_cast = precision in ("fp32", "fp16") and item.is_float and not item.is_packed and item.role != "scale"
            sizes[item.layer] += item.count * WIDTHS[str(precision)] if is_cast else item.bytes
        return sizes

    def layers(self, precision: str | None) -> tuple[Layer, ...]:
        """The modules that work or store something: in order of use, then the unused."""
        macs: Counter[str] = Counter()
        params: Counter[str] = Counter()
        shapes = {layer_name(path): shape for path, shape in reversed(self.recording.shapes.items())}
        for step in self.recording.steps:
            if step.macs or step.weights or step.packed or step.layer not in macs:
                name = self._place(step)
                macs[name] += step.macs
                shapes.setdefault(name, step.shape)
        for item in self.inventory.items:
            params[item.layer] += item.count if item.role == "parameter" else 0
        sizes, modules = self.sizes(precision), dict(self.network.named_modules())
        return tuple(
            Layer(name, _kind(modules[name]), shapes.get(name, ()), macs[name], params[name], sizes[name])
            for name in dict.fromkeys([*macs, *params, *sizes])
            if macs[name] or params[name] or sizes[name]
        )

    def _place(self, step: Step) -> str:
        """The running module, or the one below it that owns the weights: hooks miss TorchScript and `.forward`."""
        running = layer_name(step.layer)
        owners = (self.inventory.owners.get(key, "") for key in (*step.weights, *map(hash, step.packed)))
        below = {owner for owner in owners if owner and (not running or owner.startswith(f"{running}."))}
        return below.pop() if len(below) == 1 else running


@contextmanager
def measured(
    network: nn.Module, examples: Sequence[Example], forward: Callable[..., Any] | None = None
) -> Iterator[Measurement]:
    """Record the first of the examples that the network accepts. Everything is put back on leaving."""
    errors = []
    for example in examples:
        for autograd in (False, True):  # autograd is slow, so only for a forward pass that differentiates
            with inspecting(network):
                call, recording = example.copy(), Recorder()
                try:
                    with _dense_attention(call):
                        run = partial(forward or network, *call.args, **call.kwargs)
                        result = recording.record(network, run, call.tensors, autograd)
                except Exception as error:
                    if autograd or not recording.needs_autograd:
                        errors.append(error)
                        break
                if autograd or not recording.needs_autograd:
                    yield Measurement(network, example, result, recording, Inventory(network, recording))
                    return
    cause = min(errors, key=lambda error: isinstance(error, TypeError))  # a TypeError suggests the wrong reading
    raise ModelError(f"{_kind(network)} failed on input {examples[0]}: {first_line(cause)}") from cause


def foldable_norms(network: nn.Module, *inputs: Any) -> dict[str, str]:
    """Convolution or linear layer -> the BatchNorm that can be folded into it, by path, as seen on `inputs`."""
    with measured(network, [Example(inputs)]) as measurement:
        return find_folds(network, measurement.recording)


@contextmanager
def _dense_attention(call: Example) -> Iterator[None]:
    """Turn off attention's fast path, which hides its layers and memory. Nested inputs cannot do without it."""
    with ExitStack() as stack:
        if not any(tensor.is_nested for tensor in call.tensors):
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
        yield


def _kind(module: nn.Module) -> str:
    return module.original_name if isinstance(module, torch.jit.RecursiveScriptModule) else module._get_name()
