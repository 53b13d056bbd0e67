import json

import numpy as np
import pytest
import torch

import asczoo
from asczoo.data import esc50
from asczoo.zoo.pretrained import BUNDLED, WEIGHTS
from tests.sounds import sound, write_audio

CLASSIFIERS = [name for name in WEIGHTS if ".esc" in name]


def test_the_bundle_is_what_is_listed_and_fits_the_wheel():
    assert {folder.name for folder in BUNDLED.iterdir() if folder.is_dir()} == set(WEIGHTS)
    assert sum(file.stat().st_size for file in BUNDLED.rglob("*")) < 13_000_000  # compressed, that fits 12 MB


@pytest.mark.parametrize("name", WEIGHTS)
def test_non_commercial_weights_say_so(name, run_command):
    restricted, card = ".esc50" in name, (WEIGHTS[name] / "README.md").read_text("utf-8")
    free = "cc-by-4.0" if name.endswith((".general", ".soundscapes")) else "cc-by-3.0"
    assert asczoo.create(name).card.license == ("cc-by-nc-3.0" if restricted else free)
    assert ("non-commercial use only" in card) == restricted and "Piczak" in card and "asczoo train" in card
    assert (f"{name.partition('.')[2]} (non-commercial)" in run_command("list")[1]) == restricted


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_module_ignores_the_level_and_is_unsure_of_silence(name):
    model, hum = asczoo.create(name), torch.tensor(sound("hum"))
    loud, quiet, silent = model(torch.stack([hum * 4, hum / 32, hum * 0])).softmax(dim=1)
    torch.testing.assert_close(loud, quiet, atol=1e-3, rtol=0)
    if model.unknown.prototypes:
        assert silent.max() < 1 / len(model.labels) + (0.15 if name == "ca_branchformer.esc50" else 0.1)
    else:  # it learned silence as a negative, so all of its logits are low
        assert model(hum[None] * 0).max() < min(0, model.unknown.threshold)


def test_the_flagship_fits_the_challenge_as_stored():
    assert asczoo.audit(asczoo.create("fused_mobile.esc50_int8"), budget=asczoo.DCASE2024).fits


def test_the_general_flagship_fits_the_challenge_in_int8():
    model = asczoo.create("fused_mobile.general")
    assert model.task == "tagging" and 60 <= len(model.labels) <= 100
    assert asczoo.audit(model, budget=asczoo.DCASE2024, precision="int8").fits


@pytest.mark.parametrize("name", WEIGHTS)
def test_bundled_weights_ignore_an_offset_and_can_say_unknown(name):
    model, quiet = asczoo.create(name), np.append(sound("whistle", 0.7), sound("hiss", 0.6)) / 100
    plain, offset = asczoo.predict(model, [quiet, quiet + 0.02], 16_000)
    np.testing.assert_allclose(offset.window_scores, plain.window_scores, atol=0.05 if model.quantization else 2e-3)
    assert model.unknown or model.task == "detection"


@pytest.mark.parametrize("name", [name for name in WEIGHTS if name.endswith(".general")])
def test_a_tagger_hears_none_of_its_classes_in_the_noise_floor_of_a_microphone(name):
    found = asczoo.predict(asczoo.create(name), sound("hiss", 5) / 50 + 0.01, 16_000)
    assert max(found.scores.values()) < 0.25


def test_speech_is_speech_to_the_default_model_and_unknown_to_the_esc50_flagship(shared_data, run_command):
    words = sorted((shared_data / "transfer" / "digits" / "train").rglob("*.*"))[::16]
    general, flagship = (
        json.loads(run_command("predict", *words, "--json", *model)[1]) for model in ((), ("-m", "fused_mobile"))
    )
    assert np.mean([found["label"] == "Speech" for found in general]) >= 0.8
    assert np.mean([found["unknown"] and found["label"] is None for found in flagship]) >= 0.9


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_cards_accuracy_is_the_models(name, shared_data):
    model = asczoo.create(name)
    clips = esc50(shared_data / "esc50", [5], esc10=name.endswith("esc10"))
    claimed = next(score for measure, score in model.card.scores.items() if measure.startswith("accuracy"))
    assert asczoo.evaluate(model, clips).accuracy == pytest.approx(claimed, abs=2.1 / len(clips))


def test_the_command_names_held_out_recordings_from_a_phone(shared_data, tmp_path, run_command):
    clips = esc50(shared_data / "esc50", [5], esc10=True)[::4]
    for index, clip in enumerate(clips):
        write_audio(tmp_path / f"{index:02}.m4a", np.tile(asczoo.load_audio(clip.audio, 44_100), (2, 1)), 44_100)
    answers = json.loads(run_command("predict", tmp_path, "--model", "bc_pacn_64.esc10", "--json")[1])
    assert {answer["label_set"] for answer in answers} == {"ESC-10"}
    assert np.mean([answer["label"] == clip.label for answer, clip in zip(answers, clips, strict=True)]) >= 0.8
