"""The C export as its user meets it."""

import copy
import json
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import asczoo
from asczoo.blocks import Detection
from asczoo.deployment.c import convolutions, network
from asczoo.deployment.c.checking import as_16_bit, checker_files, window_scores
from asczoo.deployment.c.program import Program
from asczoo.errors import ExportError
from asczoo.graphs import compile_model
from asczoo.spec import UnknownRule
from tests.deploying import around, trained
from tests.detectors import small_detector
from tests.firmware import SANITIZERS, WARNINGS, build, in_int8, needs_compiler
from tests.sounds import LABELS, clips, sound, write_classes

pytestmark = needs_compiler

HARD_LABELS = ['a "dog" ??/', "*/ café\\ \x01" + "7 %s\n", "asczoo_push $layers 犬"]
TWO_MODELS = """
#include <stdio.h>
#include "door_model.h"
#include "pet_model.h"
static void on_door(const door_window *window, void *name) { printf("%s %d;", (char *)name, window->label); }
static void on_pet(const pet_window *window, void *name) { printf("%s %d;", (char *)name, window->label); }
int main(void)
{
    static int16_t samples[100];
    size_t count;
    door_push(samples, 100); /* before the start, which is ignored */
    door_start(DOOR_HOP, on_door, NULL, "door");
    pet_start(PET_HOP, on_pet, NULL, "pet");
    while ((count = fread(samples, 2, 100, stdin)) > 0) {
        door_push(samples, count);
        pet_push(samples, count);
    }
    printf("|%s|%s|%s", pet_labels[0], pet_labels[1], pet_labels[2]);
    return 0;
}
"""
EVENTS = """
#include <stdio.h>
#include <stdlib.h>
#include "asczoo_events.h"
static void print(const asczoo_event *x, void *context)
{
    (void)context;
    printf("%d %d %ld %ld %f\\n", x->ended, x->label, (long)x->onset, (long)x->offset, x->confidence);
}
int main(void)
{
    static asczoo_events events;
    float scores[ASCZOO_CLASSES];
    asczoo_events_start(&events, print, NULL);
    while (fread(scores, sizeof scores, 1, stdin))
        asczoo_events_push(&events, scores, 1.0f);
    asczoo_events_finish(&events);
    return 0;
}
"""


def recording(*parts):
    """16-bit sound from (label, seconds) pairs; None is digital silence."""
    sounds = [sound(label, seconds) if label else np.zeros(round(seconds * 16_000)) for label, seconds in parts]
    return as_16_bit(np.concatenate(sounds)) / np.float32(32768)


@pytest.fixture
def no_compiler(monkeypatch):
    """Also makes an export quick."""
    monkeypatch.setenv("PATH", "")
    with pytest.warns(UserWarning, match="not built or checked"):
        yield


def test_from_the_command_to_a_program_that_answers_as_predict_does(run_command, tmp_path):
    folder, sounds = tmp_path / "firmware", write_classes(tmp_path / "recordings", per_class=1)
    name = "fused_mobile.esc50"
    status, output, _ = run_command("export", name, "-o", f"{folder}/", "--format", "c", "--int8", sounds)
    ram = json.loads(run_command("audit", name, "--json")[1])["ram_bytes"]["int8"]
    assert (status, "flash" in output, f"{ram:,}" in output, "not checked" in output) == (0, True, True, False)

    subprocess.run(f"cc {' '.join(WARNINGS)} *.c -lm", shell=True, cwd=folder, check=True)
    samples = recording(("hiss", 8), ("whistle", 1), (None, 1), ("hum", 1))
    lines = subprocess.check_output([folder / "a.out"], input=as_16_bit(samples).tobytes() + b"\0" * 99).splitlines()
    expected = asczoo.predict(asczoo.quantize(asczoo.create(name), sounds), samples, 16_000).window_scores
    assert np.ptp(expected, axis=0).max() > 0.3
    errors = np.abs([list(map(float, line.split(b" ")[:50])) for line in lines] - expected).max(axis=1)
    # Hiss is rain with a probability near one half, where INT8 rounding moves it most, so its windows are averaged.
    assert max(errors[:8].mean(), *errors[8:]) <= 0.08
    assert lines[9].endswith(b" (silent)")


def test_two_models_share_a_program_and_labels_stay_text():
    door, pet = trained(), copy.deepcopy(trained())
    pet.labels = HARD_LABELS
    files = Program(compile_model(door), "door").files() | Program(compile_model(in_int8(pet)), "pet").files()
    samples = as_16_bit(recording(("whistle", 0.5), ("hiss", 0.5)))
    output = build(files | {"example.c": TWO_MODELS}, "-trigraphs")([], samples.tobytes()).decode()
    assert output.split("|") == ["door 2;pet 2;door 0;pet 0;", *HARD_LABELS]


@pytest.mark.parametrize("rule", ["logits", "prototypes", "rivals"])
def test_a_sound_of_no_class_is_unknown(rule):
    model = in_int8(trained())
    windows = np.stack([recording((label, 0.5)) for label in LABELS])
    with torch.no_grad():
        logits, embeddings = (each.numpy() for each in model.forward_and_embed(torch.from_numpy(windows)))
    centre = embeddings.mean(axis=0)
    directions = (embeddings - centre) / np.linalg.norm(embeddings - centre, axis=1, keepdims=True)
    if rule == "prototypes":  # only the first and the last class have one
        model.unknown, expected = UnknownRule(0.98, centre, directions[::2]), [False, True, False]
    elif rule == "rivals":  # the rival cancels the last prototype
        model.unknown, expected = UnknownRule(0.3, centre, directions, directions[2:]), [False, False, True]
    else:
        largest = logits.max(axis=1)
        model.unknown, expected = UnknownRule(np.sort(largest)[:2].mean()), (largest == largest.min()).tolist()
    program = Program(compile_model(model))
    assert window_scores(program, build(checker_files(program)), windows).unknown[:, 0].tolist() == expected


@pytest.mark.parametrize(("tagger", "hop", "has_rule"), [(False, None, False), (True, 0.1, False), (False, None, True)])
def test_the_events_are_those_of_detect(tagger, hop, has_rule):
    model = asczoo.AudioModel(trained().frontend, trained().network, LABELS, clip_seconds=0.5, tagger=tagger)
    if has_rule:  # the prototype is zero, so that its rounding to eight bits changes nothing
        zeros = np.zeros(model.embed(torch.zeros(1, 8000)).shape[1])
        model.unknown = UnknownRule(0.05, zeros, [zeros], logit_weight=0.1)
    model.decoding = {"hop_seconds": hop, "thresholds": {"hum": 0.7}, "gap_seconds": {"whistle": 0.9}}
    samples = recording(("hum", 1), (None, 1.5), ("whistle", 1), ("hiss", 0.7), ("whistle", 0.6), ("hum", 2))
    samples = samples[: len(samples) - (len(samples) - model.clip_samples) % model.spec.event_hop_samples]
    output = build(Program(compile_model(model)).files())(["--events"], as_16_bit(samples).tobytes())
    found = sorted((label, *map(float, numbers)) for *numbers, label in map(str.split, output.decode().splitlines()))
    expected = sorted((x.label, x.onset, x.offset, x.confidence) for x in asczoo.detect(model, samples, 16_000))
    assert len(expected) >= 4
    assert found == [pytest.approx(event, abs=1e-3) for event in expected]


def test_the_event_rules_equal_pythons_on_any_scores():
    model = copy.deepcopy(trained())
    model.decoding = {
        "median_frames": {"hiss": 5, "hum": 3},
        "mean_frames": {"hiss": 1, "whistle": 7},
        "thresholds": {"hiss": 0.6, "whistle": 0.45},
        "end_thresholds": {"hiss": 0.3, "hum": 0.5, "whistle": 0.4},
        "min_seconds": {"hum": 0.3, "whistle": 0.2},
        "gap_seconds": {"hum": 0.3},
    }
    files, spec = Program(compile_model(model)).files(), model.spec
    needed = {name: text for name, text in files.items() if name.endswith((".h", "events.c"))}
    execute, hop, total = build(needed | {"main.c": EVENTS}, *SANITIZERS), spec.event_hop_samples, 0
    for count in [1, 2, 3, 4, 6, 9, 12, 500]:
        scores = np.random.default_rng(count).random((count, 3), np.float32)
        decoder = spec.decoding.decoder(spec.labels, hop / 16_000, 0.5)
        events = decoder.push(scores, 0.5 + (count - 1) * hop / 16_000)
        expected = sorted((LABELS.index(x.label), x.onset * 16_000, x.offset * 16_000, x.confidence) for x in events)
        rows = np.array(execute([], scores.tobytes()).split(), float).reshape(-1, 5).tolist()
        assert sorted(tuple(row[1:]) for row in rows if row[0]) == [pytest.approx(x, abs=1e-5) for x in expected]
        assert sorted(row[1:3] for row in rows if not row[0]) == sorted(row[1:3] for row in rows if row[0])
        total += len(events)
    assert total > 50


def test_the_code_is_scored_on_data(tmp_path):
    done = asczoo.export(trained(), tmp_path / "firmware", clips(seed=50), format="c", prefix="tones")
    assert (done.evaluation.accuracy, done.path, done.difference < 1e-3) == (1, tmp_path / "firmware", True)
    assert {path.name.split("_")[0] for path in done.path.iterdir()} == {"tones", "example.c"}


def test_one_wrong_weight_stops_the_export(tmp_path, monkeypatch):
    def damaged(node, values):
        packed = convolutions.pack(node, values)
        packed.arrays["weights"].flat[0] ^= 8
        return packed

    monkeypatch.setattr(network, "pack", damaged)
    with pytest.raises(ExportError, match="disagrees"):
        asczoo.export(in_int8(trained()), tmp_path / "firmware", format="c")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_compiler")
def test_without_a_compiler_export_says_so_and_never_touches_the_users_files(tmp_path):
    (tmp_path / "main.c").write_text("mine")
    assert asczoo.export(trained(), tmp_path, format="c").difference is None
    with pytest.raises(ExportError, match="already exists"):
        asczoo.export(trained(), tmp_path, format="c")
    with pytest.raises(ExportError, match="cannot be scored"):
        asczoo.export(trained(), tmp_path, clips(), format="c", overwrite=True)
    asczoo.export(in_int8(trained()), tmp_path, format="c", overwrite=True)
    assert "int8_t weights" in (tmp_path / "asczoo_weights.h").read_text()
    (tmp_path / "example.c").write_text("mine")
    with pytest.raises(ExportError, match=r"example\.c was not written by asczoo"):
        asczoo.export(trained(), tmp_path, format="c", overwrite=True)
    assert {(tmp_path / name).read_text() for name in ("main.c", "example.c")} == {"mine"}


class Frames(nn.Module):
    def forward(self, x):
        return Detection(x[:, 0, :3].transpose(1, 2), x.mean(3).flatten(1)[:, :3])


class Cumulative(nn.Module):
    def forward(self, x):
        return x.cumsum(3).mean(3).flatten(1)[:, :3]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: around(Cumulative()), {}, "operator CumSum"),
        (small_detector, {}, "operator GRU"),
        (lambda: around(Frames()), {}, "detector"),
        (lambda: asczoo.AudioModel(nn.Unflatten(1, (16, -1)), trained().network, LABELS, 16_000), {}, "LogMel"),
        (trained, {"prefix": "my-model"}, "prefix"),
        (trained, {"network_only": True}, "network_only"),
    ],
)
def test_what_c_cannot_take_is_refused_before_anything_is_written(make, options, message, tmp_path):
    with pytest.raises(ExportError, match=message):
        asczoo.export(make(), tmp_path / "firmware", format="c", **options)
    assert not list(tmp_path.iterdir())
