"""INT8 on a CPU without VNNI. Valgrind shows its guest an AVX2 processor, whatever the real one is."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import asczoo
from asczoo.blocks import ConvolutionHead, ConvolutionUnit
from tests.deploying import around, noise_clips, waveforms

RUN = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for path in sys.argv[2:]:
    numpy.save(path, onnxruntime.InferenceSession(path, options).run(None, {"waveform": numpy.load(sys.argv[1])})[0])
"""


def with_signed_weights(source, target):
    """The same numbers as most tools write them: int8 weights around a zero point of 0."""
    model = onnx.load(source)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    weights = [node for node in model.graph.node if node.op_type == "DequantizeLinear" and node.input[0] in constants]
    for name in {name for node in weights for name in node.input[::2]}:
        signed = numpy_helper.to_array(constants[name]).astype(np.int16) - 128
        constants[name].CopyFrom(numpy_helper.from_array(signed.astype(np.int8), name))
    onnx.save(model, target)


@pytest.mark.skipif(not shutil.which("valgrind") or platform.machine() != "x86_64", reason="needs valgrind on x86")
def test_the_file_is_right_where_signed_weights_saturate(tmp_path):
    model = around(nn.Sequential(ConvolutionUnit(1, 16, 3), ConvolutionUnit(16, 16, 3), ConvolutionHead(16, 3)))
    small, waveform = asczoo.quantize(model, noise_clips(model, 8)), waveforms(model, 4)
    ours, signed = asczoo.export(small, tmp_path / "ours.onnx").path, tmp_path / "signed.onnx"
    with_signed_weights(ours, signed)
    np.save(tmp_path / "waveform.npy", waveform)
    command = ["valgrind", "-q", "--tool=none", sys.executable, "-c", RUN, tmp_path / "waveform.npy", ours, signed]
    subprocess.run(command, check=True, capture_output=True)
    with torch.no_grad():
        expected = small(waveform).softmax(1).numpy()
    our_error, signed_error = (np.abs(np.load(f"{path}.npy") - expected).max() for path in (ours, signed))
    assert our_error < 2e-4
    assert signed_error > 2e-3, "the emulated processor does not saturate, so this test shows nothing"
