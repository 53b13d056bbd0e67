import numpy as np
import pytest
import torch

import asczoo
from asczoo.errors import TrainingError
from asczoo.training.recipes import general, others
from tests.sounds import LABELS, BandMeter, sound, write_audio, write_classes


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("esc50"), ["filename,fold,target,category,esc10,src_file,take"]
    for fold in range(1, 6):
        for label in LABELS:
            write_audio(root / "audio" / f"{fold}{label}.wav", sound(label, 1.5, seed=fold))
            rows.append(f"{fold}{label}.wav,{fold},0,{label},{label != 'hiss'},{fold}{label},A")
    (root / "meta").mkdir()
    (root / "meta" / "esc50.csv").write_text("\n".join(rows))
    return root


def test_it_learns_and_stores_int8_under_the_datas_licence(data, tmp_path):
    asczoo.train("esc", data, tmp_path, steps=60, batch_size=8, width=4, roughness=4, clipping=0.1, int8=True)
    model = asczoo.load(tmp_path / "model")
    assert model.card.scores["accuracy (ESC-50 at 16 kHz, fold 5)"] == 1
    assert (model.card.license, model.quantization["precision"]) == ("cc-by-nc-3.0", "int8")
    exact = asczoo.load(tmp_path / "stages" / "float" / "model")
    assert exact.quantization is None and model.card.recipe == exact.card.recipe + " --set int8=True"


@pytest.mark.parametrize("name", ["fused_mobile", "cp_mobile"])
def test_the_temperature_divides_the_logits(data, tmp_path, name):
    settings = {"model": name, "steps": 2, "batch_size": 4, "width": 8, "esc10": True, "device": "cpu"}
    plain, sharp = (asczoo.train("esc", data, tmp_path / str(t), temperature=t, **settings) for t in (1, 0.5))
    waveform = torch.stack([torch.tensor(sound(label)) for label in LABELS])
    for model in (plain, sharp):  # after two steps, the running statistics would hide the audio
        torch.optim.swa_utils.update_bn([waveform], model)
    assert plain(waveform).std(dim=0).max() > 0.01
    torch.testing.assert_close(sharp(waveform), 2 * plain(waveform))
    assert (sharp.labels, sharp.card.license) == (["hum", "whistle"], "cc-by-3.0")


def test_the_test_fold_is_never_trained_on(data, tmp_path):
    with pytest.raises(TrainingError, match="among the training folds"):
        asczoo.train("esc", data, tmp_path, test_fold=4)


def test_a_teacher_hears_only_the_training_folds_and_leaves_an_ordinary_model(data, tmp_path, monkeypatch):
    heard, bank = [], general._bank
    monkeypatch.setattr(general, "Teacher", BandMeter)
    monkeypatch.setattr(general, "_bank", lambda clips, *rest: heard.extend(clips) or bank(clips, *rest))
    settings = {"teacher": __file__, "teacher_steps": 3, "steps": 40, "batch_size": 8}
    asczoo.train("esc", data, tmp_path / "run", model="fused_mobile.general", **settings)
    model = asczoo.load(tmp_path / "run" / "model")
    assert {clip.fold for clip in heard} == {1, 2, 3, 4}
    assert [asczoo.predict(model, sound(label, seed=99), 16_000).top(1)[0][0] for label in LABELS] == LABELS
    with pytest.raises(TrainingError, match="front end of the general weights"):
        asczoo.train("esc", data, tmp_path / "other", mels=32, **settings)


def test_negatives_are_the_mixtures_in_which_the_tagger_still_hears_the_class(tmp_path, monkeypatch):
    def pitches(clips):
        audio = asczoo.data.decode_clips(clips, 16_000)
        return np.array([np.abs(np.fft.rfft(samples, 16_000)).argmax() for samples in audio])

    monkeypatch.setattr(others, "_scores", lambda clips, *_: 1.0 * (abs(pitches(clips) - 150) < 40)[:, None])
    negatives = others.negative_mixtures(write_classes(tmp_path), ["hum"], 60, 0, False)
    assert 15 < len(negatives) < 60 and all(clip.tags == () for clip in negatives)
    assert (abs(pitches(negatives) - 150) < 40).all()
