"""Mean average precision of the general taggers and of their teacher, on classes of ESC-50 that they did not train on.

    python benchmarks/tagging.py --esc50 ESC-50 --yamnet yamnet.tflite

It scores the 1,600 clips outside ESC-10. Each AudioSet class below is matched with the ESC-50 classes that it covers.
A tagger and the teacher are compared on the classes that the tagger has. Both hear the same windows, and a clip's score
is its highest in any window.
"""

import argparse
from pathlib import Path

import numpy as np
from few_examples import outside_esc10
from sklearn.metrics import average_precision_score
from timing import print_table

import asczoo
from asczoo.data import decode_clips
from asczoo.training.general.teacher import Teacher
from asczoo.zoo import open_model

MATCHES = {
    "Pig": "pig",
    "Cattle, bovinae": "cow",
    "Frog": "frog",
    "Cat": "cat",
    "Chicken, rooster": "hen",
    "Insect": "insects crickets",
    "Fly, housefly": "insects",
    "Sheep": "sheep",
    "Crow": "crow",
    "Cricket": "crickets",
    "Chirp, tweet": "chirping_birds",
    "Drip": "water_drops",
    "Wind": "wind",
    "Pour": "pouring_water",
    "Toilet flush": "toilet_flush",
    "Thunder": "thunderstorm",
    "Applause": "clapping",
    "Breathing": "breathing snoring",
    "Cough": "coughing",
    "Walk, footsteps": "footsteps",
    "Laughter": "laughing",
    "Snoring": "snoring",
    "Knock": "door_wood_knock",
    "Typing": "keyboard_typing",
    "Vacuum cleaner": "vacuum_cleaner",
    "Alarm clock": "clock_alarm",
    "Shatter": "glass_breaking",
    "Siren": "siren",
    "Vehicle horn, car horn, honking": "car_horn",
    "Engine": "engine",
    "Train": "train",
    "Church bell": "church_bells",
    "Aircraft": "airplane",
    "Fireworks": "fireworks",
    "Sawing": "hand_saw",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--esc50", type=Path, required=True)
    parser.add_argument("--yamnet", type=Path, required=True)
    parser.add_argument(
        "--models", nargs="+", default=[f"{x}.general" for x in ("fused_mobile", "bc_pacn_64", "cp_mobile")]
    )
    options = parser.parse_args()
    clips, teacher = outside_esc10(options.esc50, range(1, 6)), Teacher(options.yamnet)
    audio, rows, taught = decode_clips(clips, 16_000), [], None

    def teacher_logits(samples: np.ndarray, found: asczoo.Prediction) -> np.ndarray:
        starts = np.round(found.window_times[~found.window_silent, 0] * 16_000).astype(int)
        return np.max([teacher(samples[start : start + 16_000])[0] for start in starts], axis=0)

    for name in options.models:
        model = open_model(name)
        model.unknown = None
        predictions = asczoo.Predictor(model)(audio, 16_000)
        taught = np.array(list(map(teacher_logits, audio, predictions))) if taught is None else taught
        labels = [label for label in MATCHES if label in model.labels]
        truth = [[clip.label in MATCHES[label].split() for label in labels] for clip in clips]
        ours = average_precision_score(truth, [[found.scores[label] for label in labels] for found in predictions])
        theirs = average_precision_score(truth, taught[:, [teacher.labels.index(label) for label in labels]])
        rows.append(
            [f"`{name}`", len(model.labels), len(labels), f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.1%}"]
        )
    print_table(["Weights", "Classes", "Matched with ESC-50", "mAP", "YAMNet's mAP", "Ratio"], rows)


if __name__ == "__main__":
    main()
