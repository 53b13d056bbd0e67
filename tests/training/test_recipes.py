import csv
import json
import math

import numpy as np
import pytest
import torch

import asczoo
from asczoo.augment import Batch
from asczoo.errors import TrainingError
from asczoo.training.recipes import bc_pacn, recipe_settings, scenes, train
from tests.sounds import sound, write_audio
from tests.stand_ins import listed_names, write_cas, write_cochlscene, write_rows, write_tau

QUICK = {"steps": 2, "batch_size": 4, "sample_rate": 16_000, "width": 16, "device": "cpu"}


@pytest.fixture(scope="module")
def tau(tmp_path_factory):
    return write_tau(tmp_path_factory.mktemp("tau"))


def log(stage):
    with (stage / "log.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("baseline", {}, {"optimizer": "adamw", "learning_rate": 0.005, "warmup_steps": 2000, "epochs": 150}),
        ("mar_cnn", {}, {"optimizer": "adam", "weight_decay": 1e-4, "batch_size": 256}),
        ("se_curriculum", {}, {"optimizer": "sgd", "epochs": 200, "batch_size": 256}),
        ("ca_semi_supervised", {}, {"learning_rate": 0.001, "epochs": 20, "pretraining_epochs": 200}),
        ("bc_pacn", {}, {"learning_rate": 0.005, "label_weight": 0.165, "temperature": 2, "batch_size": 16}),
        ("bc_pacn", {"split": "5"}, {"learning_rate": 0.001, "label_weight": 0.226, "temperature": 1.5}),
        ("bc_pacn", {"split": 25, "temperature": "4"}, {"learning_rate": 0.002, "label_weight": 0.2, "temperature": 4}),
        ("bc_pacn", {"teachers": "a, b", "compile": "False"}, {"teachers": ("a", "b"), "compile": False}),
        ("baseline", {"warmup_steps": "none", "width": "8"}, {"warmup_steps": None, "width": 8}),
    ],
)
def test_published_settings_and_changes(name, changes, expected):
    settings = recipe_settings(name, changes)
    assert {key: getattr(settings, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("basline", {}, "did you mean 'baseline'"),
        ("baseline", {"epoch": 1}, "did you mean 'epochs'"),
        ("baseline", {"epochs": 1.5}, "it takes int"),
        ("baseline", {"learning_rate": "nan"}, "it takes float"),
        ("baseline", {"optimizer": "lion"}, "adamw"),
        ("se_curriculum", {"growth": 1}, "growth above 1"),
        ("se_curriculum", {"start": 0}, "start > 0"),
    ],
)
def test_wrong_settings(name, changes, message):
    with pytest.raises(TrainingError, match=message):
        recipe_settings(name, changes)


@pytest.mark.parametrize(
    ("name", "changes", "stages"),
    [
        ("baseline", {"split": 5}, {"final"}),
        ("mar_cnn", {}, {"final"}),
        ("se_curriculum", {}, {"scorer", "final"}),
        ("bc_pacn", {"teacher_width": 16}, {"teacher", "float", "int8"}),
    ],
)
def test_the_tau_recipes(tau, tmp_path, name, changes, stages):
    model = train(name, tau, tmp_path, **QUICK, **changes)
    assert {path.name for path in (tmp_path / "stages").iterdir()} == stages
    assert all(math.isfinite(float(log(tmp_path / "stages" / stage)[-1]["loss"])) for stage in stages)
    assert bool(model.quantization) == (name == "bc_pacn")
    if model.quantization:  # `steps` is the length of the float stage alone
        assert len(log(tmp_path / "stages" / "int8")) == recipe_settings(name, {}).int8_epochs
    assert list(model.report.by_device_group) == ["real", "seen", "unseen"]
    assert model.card.data.startswith("12 clips" if "split" in changes else "18 clips")
    saved = json.loads((tmp_path / "settings.json").read_text())
    assert recipe_settings(name, saved["settings"]) == recipe_settings(name, {**QUICK, **changes})
    loaded = asczoo.load(tmp_path / "model")
    np.testing.assert_allclose(asczoo.evaluate(loaded, tau).probabilities, model.report.probabilities, atol=1e-6)
    # After two steps the scores hardly depend on the audio, so the parts are compared too.
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.frontend.settings == model.frontend.settings


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("baseline", {}),
        ("mar_cnn", {}),
        ("se_curriculum", {}),
        ("bc_pacn", {"teacher_width": 16}),
        ("ca_semi_supervised", {"clip_seconds": 1.5}),
    ],
)
def test_the_recipes_on_a_gpu(tau, tmp_path, name, changes):
    data = write_cas(tmp_path / "cas") if name == "ca_semi_supervised" else tau
    model = train(name, data, tmp_path / "run", **QUICK | {"steps": 8, "device": "cuda"} | changes)
    assert all(math.isfinite(float(log(stage)[-1]["loss"])) for stage in (tmp_path / "run/stages").iterdir())
    saved = asczoo.evaluate(asczoo.load(tmp_path / "run/model"), data)
    assert np.isfinite(saved.probabilities).all() and saved.labels == model.labels


@pytest.mark.parametrize(("clips", "steps"), [(139_620, 109_200), (6_980, 5_600)])
def test_the_curriculum_goes_on_well_after_the_warm_up(clips, steps):
    sampler = recipe_settings("se_curriculum").sampler(np.zeros(clips), ["a"] * clips)
    assert sampler.available(2_000) < clips / 2
    assert sampler.available(2_000 + (steps - 2_000) // 4) < clips == sampler.available(2_000 + (steps - 2_000) // 3)


def test_a_resumed_distillation_keeps_its_teachers_logits(tau, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(bc_pacn, "calibrate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train("bc_pacn", tau, tmp_path, **QUICK, teacher_width=8)
    monkeypatch.undo()
    # Another device would compute slightly different logits, and the finished stage would then be refused.
    monkeypatch.setattr(bc_pacn, "teacher_logits", lambda *_: torch.zeros(18, 3))
    assert train("bc_pacn", tau, tmp_path, **QUICK, teacher_width=8).quantization


def test_logits_from_any_teacher(tau, tmp_path):
    np.save(tmp_path / "logits.npy", np.zeros((18, 3)))
    with pytest.raises(TrainingError, match=r"shape \(12, 3\)"):
        train("bc_pacn", tau, tmp_path / "run", **QUICK, teacher_logits=tmp_path / "logits.npy", split=5)
    model = train("bc_pacn", tau, tmp_path / "run", **QUICK, teacher_logits=tmp_path / "logits.npy", int8_epochs=0)
    assert float(log(tmp_path / "run/stages/float")[-1]["Distillation"]) > 0
    assert "--set teacher_logits=logits.npy" in model.card.recipe


def test_semi_supervised_joins_noisy_copies_to_the_originals(tmp_path, monkeypatch):
    calls = []

    def fit(model, clips, *others, **options):
        calls.append((clips, options))
        return asczoo.fit(model, clips, *others, **options)

    monkeypatch.setattr(scenes, "fit", fit)
    train("ca_semi_supervised", write_cas(tmp_path / "cas"), tmp_path / "run", **QUICK, clip_seconds=0.5)
    assert [len(clips) for clips, _ in calls] == [12, 24]
    for clips, options in calls:
        half, (noise,) = len(clips) // 2, options["augmentations"]
        assert clips[:half] == clips[half:]
        batch = Batch(torch.randn(len(clips), 800), torch.zeros(len(clips), 3), indices=torch.arange(len(clips)))
        assert (noise.on_batch(batch).signal != batch.signal).any(1).tolist() == [False] * half + [True] * half


def test_semi_supervised_pretrains_on_all_parts_and_keeps_validation_out_of_training(tmp_path):
    tau, unlisted = write_tau(tmp_path / "tau"), "audio/bus-lyon-1-1-0-s5.wav"
    write_audio(tau / unlisted, sound("hum"))
    names = [name for part in ("train", "test") for name in listed_names(tau / f"evaluation_setup/fold1_{part}.csv")]
    rows = [[name, name[6:].split("-")[0], "lyon-1", "a"] for name in [*names, unlisted]]
    write_rows(tau / "meta.csv", [["filename", "scene_label", "identifier", "source_label"], *rows])
    earlier = [write_cochlscene(tmp_path / "cochl"), tau]
    data, run = write_cas(tmp_path / "cas"), tmp_path / "run"
    model = train("ca_semi_supervised", data, run, **QUICK, clip_seconds=1.5, pretraining=earlier)
    stages = {path.name for path in (run / "stages").iterdir()}
    assert stages == {"pretraining_1", "pretraining_2", "labeller", "final"}
    assert (model.labels, model.report.clips) == (["Airport", "Bus", "Urban park"], 3)
    assert model.card.data.startswith("12 clips")  # six labelled and six model-labelled
    assert "28 clips of 3" in model.card.data and ": 8 clips of 2" in model.card.data


def test_an_interrupted_run_resumes_and_a_finished_one_is_kept(tau, tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    whole = train("se_curriculum", tau, tmp_path / "whole", **QUICK)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scenes, "fit", interrupt)
        train("se_curriculum", tau, tmp_path / "run", **QUICK)
    with pytest.raises(TrainingError, match="other seed"):
        train("se_curriculum", tau, tmp_path / "run", **QUICK, seed=1)
    resumed = train("se_curriculum", tau, tmp_path / "run", **QUICK)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(TrainingError, match="already holds a model"):
        train("baseline", tau, tmp_path / "run", **QUICK)
    train("baseline", tau, tmp_path / "run", overwrite=True, **QUICK)
    assert asczoo.load(tmp_path / "run/model").origin.name == "cp_mobile"
    with pytest.raises(TrainingError, match="other things"):
        train("baseline", tau, tmp_path, overwrite=True, **QUICK)
