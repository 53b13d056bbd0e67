from types import SimpleNamespace

import numpy as np
import pytest
import torch

import asczoo
from asczoo.augment import Batch
from asczoo.blocks import LinearHead
from asczoo.errors import TrainingError
from asczoo.training.general.bank import Bank
from asczoo.training.general.mixtures import Mixer
from asczoo.training.general.selection import refit_scores
from asczoo.training.general.student import RefiningLoss, TrainingHeads
from asczoo.training.general.synthesis import synthesise
from asczoo.training.general.teacher import Teacher
from asczoo.training.losses import Step
from asczoo.training.recipes import general
from tests.sounds import LABELS, BandMeter, sound, write_classes

SMALL = {"teacher": __file__, "model": "cp_mobile", "mixtures": 160, "batch_size": 16, "held_out": 0.5, "synthetic": 0}


def test_a_student_learns_the_classes_that_its_teacher_hears(tmp_path, monkeypatch):
    monkeypatch.setattr(general, "Teacher", BandMeter)
    data = write_classes(tmp_path / "sounds", per_class=8)
    asczoo.train("general", data, tmp_path / "run", steps=60, bank=tmp_path / "bank", license="cc0-1.0", **SMALL)
    model = asczoo.load(tmp_path / "run" / "model")
    assert (model.task, model.labels, model.card.license) == ("tagging", ["low", "high"], "cc0-1.0")
    assert [asczoo.predict(model, sound(label, seed=99), 16_000).label for label in ("hum", "whistle")] == [
        "low",
        "high",
    ]

    monkeypatch.setattr(Bank, "_render", None)  # a second student needs no new mixtures
    with pytest.raises(TrainingError, match="knows no class"):
        asczoo.train("general", data, tmp_path / "other", steps=1, bank=tmp_path / "bank", least_precision=2, **SMALL)


def test_a_student_can_go_on_from_general_weights_and_keeps_their_licence(tmp_path, monkeypatch):
    monkeypatch.setattr(general, "Teacher", BandMeter)
    settings = SMALL | {"model": "fused_mobile.esc50", "steps": 1, "learning_rate": 1e-6, "least_precision": 0}
    asczoo.train(
        "general", write_classes(tmp_path / "sounds", per_class=8), tmp_path / "run", license="mit", **settings
    )
    model, start = asczoo.load(tmp_path / "run" / "model"), asczoo.create("fused_mobile.esc50")
    assert (model.task, model.card.license) == ("tagging", "cc-by-nc-3.0") and start.card.data in model.card.data
    torch.testing.assert_close(next(model.network.parameters()), next(start.network.parameters()), atol=1e-3, rtol=0)


def test_the_refitted_score_is_the_probability_that_the_teacher_finds_the_class():
    model, bank = asczoo.create("fused_mobile.general"), Bank.__new__(Bank)
    log_mels = model.frontend.compress(model.frontend.mel(torch.tensor(np.stack([sound("hum"), sound("whistle")]))))
    rows = np.zeros(8, [("logits", "f2", 1), ("embedding", "f2", 1), ("log_mel", "f4", log_mels.shape[1:])])
    # The teacher finds the class in three of four hums, and in one of four whistles.
    rows["log_mel"], rows["logits"][:, 0] = log_mels.repeat_interleave(4, 0), [9, 9, 9, -9, 9, -9, -9, -9]
    bank.shards, bank._size = [rows], len(rows)
    model.network.head = TrainingHeads(model.head, model.embed(torch.zeros(1, 16_000)).shape[1], bank, 0, 1)
    refit_scores(model, bank)
    scores = model.eval().network(model.frontend.finish(log_mels))[:, 0].sigmoid()
    assert scores.tolist() == pytest.approx([0.75, 0.25], abs=0.05)


def test_a_mixture_depends_only_on_its_seeds_and_a_label_holds_only_for_its_own_sound():
    recordings = [sound(label, seconds) for label, seconds in zip(LABELS, (3, 0.01, 1), strict=True)]
    mixer = Mixer([*recordings, np.zeros(30_000, np.float32)], [False, False, True, False], [sound("hiss", 0.1)], 0.3)
    mixtures = [mixer(seed, seed + 1) for seed in range(300)]
    assert all(mixture.window.shape == (16_000,) and np.abs(mixture.window).max() <= 0.5001 for mixture in mixtures)
    assert {mixture.source for mixture in mixtures} == {-1, 0, 1, 2, 3}
    np.testing.assert_array_equal(mixer(7, 8).window, mixtures[7].window)
    pitches = [np.abs(np.fft.rfft(mixture.window)).argmax() for mixture in mixtures if mixture.labelled]
    assert len(pitches) > 10 and np.mean([1_800 < pitch < 3_400 for pitch in pitches]) > 0.85  # the whistle's is 2,500


def test_every_synthetic_sound_is_audible_and_fits():
    for seed in range(200):
        length = (1_000, 20_480, 43_200)[seed % 3]
        samples = synthesise(np.random.default_rng(seed), length)
        assert samples.dtype == np.float32 and len(samples) <= length and 0 < samples.std() < np.inf


def refining_loss(embedding, taught, similarity=0, kurtosis=0):
    rows = np.zeros(8, [("logits", "f2", 2), ("embedding", "f2", taught.shape[1]), ("log_mel", "f2", (1, 16, 8))])
    bank = SimpleNamespace(shards=[rows])
    model = SimpleNamespace(head=TrainingHeads(LinearHead(embedding.shape[1], 2), embedding.shape[1], bank, 0, 1))
    term = RefiningLoss(model, bank, 0, similarity, kurtosis)
    targets = torch.nn.functional.pad(taught, (2, 2))
    log_mels = torch.zeros(len(taught), 1, 16, 8)
    return term(Step(model, Batch(log_mels, targets, mel=log_mels), model.head(embedding))).item()


def test_refining_penalises_a_seldom_active_channel():
    taught = torch.ones(100, 3)
    half, seldom = (torch.arange(100)[:, None].lt(count).float() for count in (50, 10))
    # A channel that is on with probability p has a kurtosis of 1 / (p·(1 − p)) − 3.
    assert refining_loss(half, taught, kurtosis=1) == pytest.approx(0, abs=0.03)
    assert refining_loss(seldom, taught, kurtosis=1) == pytest.approx(np.log(1 / 0.09 - 3), abs=0.04)


def test_refining_compares_similarities_whatever_the_scale_and_order_of_the_channels():
    taught = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    # Eight of the 16 pairs are equal or opposite for the teacher. Silence has no shape, so they should be at ±0.85.
    alike = refining_loss(taught.flip(1) * torch.tensor([50, 2]) + 7, taught, similarity=1)
    assert alike == pytest.approx(8 * 0.15**2 / 16, abs=1e-5)
    # With one channel twice, the other eight are equal or opposite too, although the teacher finds them unrelated.
    assert refining_loss(taught[:, [0, 0]], taught, similarity=1) == pytest.approx(alike + 8 / 16, abs=1e-5)


def test_the_teacher_gives_yamnets_own_scores(shared_data):
    interpreter_module = pytest.importorskip("ai_edge_litert.interpreter")
    path, samples = shared_data / "yamnet" / "yamnet.tflite", sound("whistle")
    teacher, plain = Teacher(path), interpreter_module.Interpreter(str(path))
    plain.allocate_tensors()
    plain.set_tensor(0, samples[200:-200] * (0.5 / np.abs(samples[200:-200]).max()))
    plain.invoke()
    logits, embedding = teacher(samples / 100)
    expected = plain.get_tensor(plain.get_output_details()[0]["index"])[0]
    np.testing.assert_allclose(torch.tensor(logits).sigmoid(), expected, atol=0.1)
    assert (len(teacher.labels), embedding.shape) == (521, (1024,)) and expected.max() > 0.3


def test_a_missing_or_wrong_teacher_is_refused(tmp_path):
    pytest.importorskip("ai_edge_litert")
    with pytest.raises(TrainingError, match="teacher=yamnet"):
        asczoo.train("general", tmp_path, tmp_path / "run")
    with pytest.raises(TrainingError, match="like YAMNet's"):
        asczoo.train("general", tmp_path, tmp_path / "run", teacher=__file__)
