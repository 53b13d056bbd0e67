"""One training loop, the pieces that plug into it, and the jobs built on it."""

from asczoo.training.detection_scores import DetectionEvaluation, tune_decoding
from asczoo.training.history import History
from asczoo.training.loop import fit
from asczoo.training.losses import Distillation, LossTerm, Step, Supervised
from asczoo.training.mean_teacher import MeanTeacher
from asczoo.training.mixed_batches import MixedBatches
from asczoo.training.samplers import Balanced, Curriculum, Sampler, Shuffled
from asczoo.training.settings import Settings

__all__ = [
    "Balanced",
    "Curriculum",
    "DetectionEvaluation",
    "Distillation",
    "History",
    "LossTerm",
    "MeanTeacher",
    "MixedBatches",
    "Sampler",
    "Settings",
    "Shuffled",
    "Step",
    "Supervised",
    "fit",
    "tune_decoding",
]
