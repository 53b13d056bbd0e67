"""`audit`: count what a network costs, and check it against a budget."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from asczoo.complexity.budget import Budget
from asczoo.complexity.flow import peak_activation_bytes
from asczoo.complexity.inputs import Example, Shape, random_inputs, readings
from asczoo.complexity.measuring import WIDTHS, measured
from asczoo.complexity.peers import ask_fvcore, ask_torchinfo
from asczoo.complexity.report import FrontendCost, Report
from asczoo.errors import ModelError

_AUDIO_MODEL = ("frontend", "network", "sample_rate", "clip_seconds", "spectrogram")


def audit(
    model: nn.Module,
    /,
    *inputs: Any,
    input_shape: Shape | Sequence[Shape] | None = None,
    budget: Budget | None = None,
    precision: str | None = None,
    compare: bool = False,
    **keyword_inputs: Any,
) -> Report:
    """Count the multiply-accumulates, weights and memory of one forward pass in eval mode. The model is not changed.

    An `AudioModel` needs no input: its network is counted on one clip, or on one second if there is a budget.

    Args:
        model: Any module, also quantized, scripted, traced or compiled.
        inputs: Its example inputs. A lone tuple is read as several and a lone dict as keywords, if the model takes
            them that way. An `AudioModel` takes a waveform (batch, samples) or a spectrogram.
        input_shape: In place of inputs, the shape of a random one, batch included; or a list of shapes.
        budget: Limits to check, such as `DCASE2024`.
        precision: "fp32", "fp16" or "int8": count the bytes that `.float()`, `.half()` or `quantize` would leave.
        compare: Whether to add torchinfo's and fvcore's figures.
        keyword_inputs: Keyword arguments for the forward call.
    """
    if not isinstance(model, nn.Module):
        raise ModelError(f"audit takes a torch.nn.Module, not {type(model).__name__}; asczoo.create builds one by name")
    if precision is not None and precision not in WIDTHS:
        raise ModelError(f"precision is {precision!r}; choose from {', '.join(WIDTHS)}")
    if budget is not None and not isinstance(budget, Budget):
        raise ModelError(f"budget is {budget!r}; pass a Budget, such as asczoo.DCASE2024")
    if input_shape is not None:
        if inputs:
            raise ModelError("give example inputs or input_shape, not both")
        inputs = random_inputs(model, input_shape)

    network = _uncompiled(model)
    origin, frontend, audio = getattr(network, "origin", None), None, ""
    if all(hasattr(network, name) for name in _AUDIO_MODEL):
        spectrogram, frontend, audio = _network_input(network, inputs, budget)
        network, inputs = _uncompiled(network.get_submodule("network")), (spectrogram,)
    elif not inputs and not keyword_inputs:
        raise ModelError("audit needs an example input, as in audit(network, x) or input_shape=(1, 1, 256, 65)")

    with measured(network, readings(inputs, keyword_inputs)) as measurement:
        layers = measurement.layers(precision)
        sizes = {name: measurement.sizes(name).total() for name in WIDTHS}
    example, items = measurement.example, measurement.inventory.items
    official = ask_torchinfo(network, example)
    return Report(
        name=getattr(origin, "name", None) or getattr(network, "original_name", type(network).__name__),
        input=f"{example}{audio}",
        macs=sum(layer.macs for layer in layers),
        params=sum(layer.params for layer in layers),
        param_bytes=sum(layer.param_bytes for layer in layers),
        dcase_macs=official.macs,
        dcase_failure=official.failure,
        layers=layers,
        peak_activation_bytes=peak_activation_bytes(measurement.recording, WIDTHS.get(precision or "")),
        statistics_bytes=sum(item.bytes for item in items if item.role == "statistic"),
        other_buffer_bytes=sum(item.bytes for item in items if item.role == "other"),
        buffer_weights=sum(item.count for item in items if item.role == "constant"),
        is_int8=precision == "int8" or measurement.is_int8,
        uncounted=measurement.uncounted,
        frontend=frontend,
        precision=precision,
        bytes_by_precision=sizes,
        budget=budget,
        peers={"torchinfo": official, "fvcore": ask_fvcore(network, example)} if compare else {},
    )


def _uncompiled(module: nn.Module) -> nn.Module:
    return getattr(module, "_orig_mod", module)


def _network_input(
    model: Any, inputs: tuple[Any, ...], budget: Budget | None
) -> tuple[Tensor, FrontendCost | None, str]:
    """The spectrogram to count an AudioModel's network on, the cost of making it, and the audio in words."""
    if len(inputs) > 1 or (inputs and not isinstance(inputs[0], Tensor)):
        raise ModelError("an AudioModel takes one tensor, a waveform (batch, samples) or a spectrogram, or no input")
    given = inputs[0] if inputs else None
    if budget is None and given is not None and given.ndim > 2:
        return given, None, ""
    if budget is None and given is not None:
        waveform = given
    else:
        (waveform,) = random_inputs(model, (1, round(model.sample_rate * (1 if budget else model.clip_seconds))))

    with measured(model.frontend, [Example((waveform.float(),))], model.spectrogram) as measurement:
        spectrogram, recording = measurement.result, measurement.recording
        cost = FrontendCost(
            macs=sum(step.macs for step in recording.steps),
            transforms=dict(recording.transforms),
            transform_flops=round(sum(2.5 * n * math.log2(n) * count for n, count in recording.transforms.items())),
            params=sum(item.count for item in measurement.inventory.items if item.role == "parameter"),
            peak_activation_bytes=peak_activation_bytes(recording),
            uncounted=tuple(f"uncounted {item}" for item in measurement.uncounted if "::_fft_" not in item),
        )
    if given is not None and given.shape not in (waveform.shape, spectrogram.shape):
        raise ModelError(
            f"a budget is for one second of audio, {Example((waveform,))} samples, not {Example((given,))}; "
            "leave the input out"
        )
    if given is not None and given is not waveform:  # the user's own second, which may decide a branch
        spectrogram = _network_input(model, inputs, None)[0]
    seconds = waveform.numel() / model.sample_rate
    clips = "" if math.isclose(seconds, model.clip_seconds) else f" (the model's clips are {model.clip_seconds:g} s)"
    return spectrogram, cost, f", from {seconds:g} s of audio at {model.sample_rate:,} Hz{clips}"
