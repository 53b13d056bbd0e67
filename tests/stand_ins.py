"""Official data set layouts with synthetic audio."""

import csv

from tests.sounds import sound, write_audio

SCENES = {"airport": "hiss", "bus": "hum", "park": "whistle"}


def write_rows(path, rows, separator="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(row) + "\n" for row in rows))


def write_tau(root):
    """Three scenes: 18 training clips from devices a, b and s1, a 5% list of 12, and 9 test clips with s4."""
    lists = {"train": [], "test": []}
    for scene, kind in SCENES.items():
        for place, devices in enumerate([("a", "b", "s1"), ("a", "b", "s1"), ("a", "s1", "s4")]):
            for number, device in enumerate(devices):
                name = f"audio/{scene}-lisbon-{len(scene)}{place}-40{place}-0-{device}.wav"
                write_audio(root / name, sound(kind, seed=10 * place + number))
                lists["test" if place == 2 else "train"].append([name, scene])
    header = ["filename", "scene_label"]
    write_rows(root / "evaluation_setup/fold1_train.csv", [header, *lists["train"]])
    write_rows(root / "evaluation_setup/fold1_evaluate.csv", [header, *lists["test"]])
    write_rows(root / "evaluation_setup/fold1_test.csv", [row[:1] for row in [header, *lists["test"]]])
    write_rows(root / "split_setup/split5.csv", [header, *(row for row in lists["train"] if "-b." not in row[0])])
    return root


def write_cas(root):
    """Three scenes, each with three labelled clips and two unlabelled."""
    rows = [["filename", "scene_label"]]
    for scene, kind in {"Bus": "hum", "Airport": "hiss", "Urban park": "whistle"}.items():
        for number in range(5):
            write_audio(root / "audio" / f"{kind}{number}_1.wav", sound(kind, 0.5, seed=number))
            rows.append([f"{kind}{number}_1", scene if number < 3 else ""])
    write_rows(root / "ICME2024_ASC_dev_label.csv", rows, ",")
    return root


def write_cochlscene(root):
    for seed, (subset, count) in enumerate({"Train": 2, "Val": 1, "Test": 1}.items()):
        for scene, kind in {"Cafe": "hiss", "Car": "hum"}.items():
            for number in range(count):
                name = f"{subset}/{scene}/{scene}_user{seed}{number}_1_000.wav"
                write_audio(root / name, sound(kind, 0.5, seed=10 * seed + number))
    return root


def listed_names(path, separator="\t"):
    with path.open(newline="") as file:
        return [row["filename"] for row in csv.DictReader(file, delimiter=separator)]
