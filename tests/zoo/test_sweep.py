"""What every registered model must do, a user's own included."""

import copy
import inspect

import pytest
import torch
from torch import nn

import asczoo
from asczoo import blocks
from asczoo.zoo.registry import REGISTRY

ZOO = [name for name in asczoo.list_models() if REGISTRY[name].factory.__module__.startswith("asczoo.")]
LABELS = ["a", "b", "c"]


def users_network(labels=("yes", "no"), width=8, clip_seconds=1.0):
    network = nn.Sequential(
        blocks.AsymmetricMultiScale(1, width),
        blocks.AdaptiveResidualNorm(width),
        blocks.BCResBlock(width, 2 * width, stride=2),
        blocks.BSConv(2 * width, 2 * width),
        blocks.SqueezeExcitation(2 * width, reduction=2),
        blocks.CoordinateAttention(2 * width),
        blocks.Flcam(8),
        blocks.ConvolutionHead(2 * width, len(labels)),
    )
    return asczoo.AudioModel(asczoo.LogMel(mels=64), network, labels, clip_seconds=clip_seconds)


def create(name):
    """The model at half a second, and narrowed if it is one of the large ones."""
    asczoo.register(users_network)
    is_large = inspect.signature(REGISTRY[name].factory).parameters["clip_seconds"].default >= 10
    return asczoo.create(name, labels=LABELS, clip_seconds=0.5, **({"width": 8} if is_large else {}))


@pytest.fixture(params=[*ZOO, "users_network"])
def model(request):
    return create(request.param)


def noise(model, clips=2, length=1.0):
    levels = torch.linspace(0.02, 0.3, clips)[:, None]
    return (levels * torch.randn(clips, round(length * model.clip_samples))).to(model.device)


def clip_logits(output):
    return output.clip_logits if isinstance(output, blocks.Detection) else output


def test_two_input_lengths(model):
    for length in (1, 2.37):
        waveform = noise(model, length=length)
        output = model.eval()(waveform)
        assert clip_logits(output).shape == (2, 3)
        assert clip_logits(output).isfinite().all()
        assert model.task == REGISTRY[model.origin.name].task
        if model.task == "detection":
            assert output.frame_logits.shape == (2, model.frontend(waveform).shape[3] // 4, 3)


def test_every_parameter_gets_a_gradient(model):
    # A gate with two hidden units can start with both switched off, so the gradients are summed over several starts.
    waiting = dict(model.named_parameters())
    for _ in range(8):
        (clip_logits(model(noise(model))) * torch.randn(2, 3)).sum().backward()
        assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in waiting.values())
        waiting = {name: parameter for name, parameter in waiting.items() if not parameter.grad.any()}
        if not waiting:
            break
        model.load_state_dict(create(model.origin.name).state_dict())
    assert not list(waiting)


def settled(model):
    """In eval mode with real batch statistics; with the starting ones, the output hardly depends on the input."""
    with torch.no_grad():
        torch.optim.swa_utils.update_bn([noise(model, 3)], model)
    return model.eval()


def test_clips_of_a_batch_are_independent_in_eval_mode(model):
    waveform = noise(settled(model), 3)
    together = clip_logits(model(waveform))
    torch.testing.assert_close(clip_logits(model(waveform[1:2])), together[1:2], rtol=1e-4, atol=1e-4)
    assert (together[0] - together[1]).abs().max() > 1e-3


def test_save_and_load(model, tmp_path, assert_same):
    assert_same(settled(model), asczoo.load(asczoo.save(model, tmp_path / "model")))


def test_head_reset_keeps_the_rest_and_can_be_saved(model, tmp_path, assert_same):
    waveform = noise(settled(model))
    embedding = model.embed(waveform)
    assert (embedding[0] - embedding[1]).abs().max() > 1e-3
    model.reset_head(list("vwxyz"))
    assert embedding.ndim == 2
    torch.testing.assert_close(model.embed(waveform), embedding)
    assert clip_logits(model(waveform)).shape == (2, 5)
    assert_same(model, asczoo.load(asczoo.save(model, tmp_path / "model")))


def test_channels_last_and_autocast(model):
    waveform = noise(settled(model))
    expected = model(waveform)
    assert clip_logits(expected).diff(dim=0).abs().max() > 1e-3
    model.to(memory_format=torch.channels_last)
    torch.testing.assert_close(model(waveform), expected, rtol=1e-4, atol=1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert clip_logits(model.train()(waveform)).isfinite().all()


def test_digital_silence_gives_finite_gradients(model):
    waveform = noise(model)
    waveform[0] = 0
    clip_logits(model(waveform)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("name", ZOO)
def test_reach_is_the_shortest_input_and_the_head_is_last(name):
    model = create(name).eval()
    network, spectrogram = model.network, model.spectrogram(noise(model))
    reach, from_head = getattr(network, "reach", 1), []
    assert isinstance(network.head, blocks.Head)
    network.head.register_forward_hook(lambda _, __, output: from_head.append(output))
    assert network(spectrogram[..., :reach]) is from_head[0]
    with pytest.raises(RuntimeError):
        network(spectrogram[..., : reach - 1])


@pytest.mark.parametrize("name", ZOO)
def test_feature_maps_have_the_channels_and_strides_of_their_info(name):
    model = create(name).eval()
    infos, waveform = model.feature_info(), noise(model, 1)
    longer = torch.cat([waveform, noise(model, 1, 20)[:, : 64 * model.frontend.hop_size]], 1)
    maps = model.feature_maps(waveform)
    assert len(maps) >= 2 and [info.stride for info in infos] == sorted(info.stride for info in infos)
    for info, x, extended in zip(infos, maps, model.feature_maps(longer), strict=True):
        assert x.shape[1] == info.channels and x.requires_grad
        assert (model.frontend.mels / x.shape[2], 64 / (extended.shape[3] - x.shape[3])) == info.stride


@pytest.mark.filterwarnings("ignore:The tensor attributes")  # torch's own GRU causes it
@pytest.mark.parametrize("name", ZOO)
def test_torch_export_and_compile_take_the_whole_model(name):
    model = settled(create(name))
    example, waveform = noise(model), noise(model).flip(0)
    torch.compiler.reset()
    with torch.no_grad():
        expected = model(waveform)
        assert clip_logits(expected).diff(dim=0).abs().max() > 1e-3
        for whole in (
            torch.export.export(model, (example,)).module(),
            torch.compile(model, fullgraph=True, backend="eager"),
        ):
            torch.testing.assert_close(whole(waveform), expected, rtol=2e-4, atol=2e-4)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_int8_models_compile_as_one_graph_each():
    clips = [asczoo.Clip(0.1 * torch.randn(64_000), sample_rate=16_000)]
    models = [asczoo.quantize(asczoo.create(name), clips) for name in ("fused_mobile.esc50", "flcam_crnn.soundscapes")]
    torch.compiler.reset()
    for model in (asczoo.create("fused_mobile.esc50_int8"), *models):  # the first two differ only in their numbers
        waveform = noise(model)
        with torch.no_grad():
            torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(waveform), model(waveform))


@pytest.mark.cuda
@pytest.mark.parametrize("name", ZOO)
def test_a_training_step_can_be_captured_in_a_cuda_graph(name):
    model = create(name).cuda().to(memory_format=torch.channels_last)
    spectrogram, network = model.spectrogram(noise(model, 4)), copy.deepcopy(model.network)

    def step():
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            clip_logits(network(spectrogram)).float().square().mean().backward()

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step()
    torch.cuda.synchronize()
    network.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    graph.replay()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert any(parameter.grad.any() for parameter in network.parameters())
