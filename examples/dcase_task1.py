"""A DCASE Task 1 run: a training split, distillation, scores by device, a budget check and the submission file.

python examples/dcase_task1.py TAU-urban-acoustic-scenes-2022-mobile-development --split 5
"""

import argparse
from pathlib import Path

import torch

import asczoo
from asczoo.augment import FreqMixStyle, SpecAugment, TimeRoll
from asczoo.data import clip_labels, tau
from asczoo.evaluation import write_submission
from asczoo.training import Distillation, Settings, Supervised

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the development set")
parser.add_argument("--evaluation", type=Path, help="the evaluation set; by default, the development set's test list")
parser.add_argument("--output", type=Path, default=Path("task1"))
parser.add_argument("--split", type=int, default=5)
parser.add_argument("--epochs", type=int, default=150)
parser.add_argument("--batch-size", type=int, default=256)
arguments = parser.parse_args()
output = arguments.output

training = tau(arguments.data, split=arguments.split)
labels = clip_labels(training)
settings = Settings(epochs=arguments.epochs, batch_size=arguments.batch_size, weight_decay=1e-4)
augmentations = [TimeRoll(0.1), SpecAugment(bins=48, stage="mel"), FreqMixStyle()]
torch.manual_seed(0)

# The teacher is over the budget, and sees only the clips of the split, as the rules demand.
teacher = asczoo.create("cp_mobile", labels=labels, width=64)
asczoo.fit(teacher, training, augmentations=augmentations, settings=settings, folder=output / "teacher")

student = asczoo.create("cp_mobile", labels=labels)
asczoo.audit(student, budget=asczoo.DCASE2024, precision="fp16").enforce()
losses = [Supervised(0.2), Distillation(teacher, weight=0.8, temperature=2)]
asczoo.fit(student, training, losses, augmentations=augmentations, settings=settings, folder=output / "student")

student = asczoo.quantize(student, precision="fp16")  # save and score the weights that were audited
asczoo.save(student, output / "model")
scores = asczoo.evaluate(student, tau(arguments.data, "test"))
scores.save(output / "report")
print(f"macro accuracy {scores.macro_accuracy:.1%}, log loss {scores.log_loss:.3f}")
for name, part in (scores.by_device | scores.by_device_group).items():
    print(f"{name:8}{part.accuracy:7.1%} of {part.clips} clips")

write_submission(student, tau(arguments.evaluation or arguments.data, "test"), output / "submission.csv")
