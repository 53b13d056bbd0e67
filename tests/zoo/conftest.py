import pytest
import torch

import asczoo
from asczoo.zoo.registry import REGISTRY


@pytest.fixture(autouse=True)
def own_registry():
    """What a test registers is gone after it."""
    before = dict(REGISTRY)
    yield
    REGISTRY.clear()
    REGISTRY.update(before)


@pytest.fixture
def model():
    """A small model whose batch statistics are not the starting ones."""
    model = asczoo.create("cp_mobile", labels=["office", "kitchen"], width=8, sample_rate=8000, frontend={"mels": 32})
    model(torch.randn(4, 8000))
    return model.eval()


@pytest.fixture
def assert_same():
    def check(first, second):
        waveform = torch.randn(2, first.clip_samples)
        torch.testing.assert_close(first(waveform), second(waveform), rtol=0, atol=0)
        for name in ("labels", "sample_rate", "clip_seconds", "resampler", "task", "card", "decoding"):
            assert getattr(first, name) == getattr(second, name)

    return check
