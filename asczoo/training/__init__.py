"""One training loop, the pieces that plug into it, and the jobs built on it."""

from asczoo.memory import keep_freed_memory
from asczoo.training.finetuning import Plan
from asczoo.training.history import History
from asczoo.training.loop import fit
from asczoo.training.losses import Distillation, LossTerm, Step, Supervised
from asczoo.training.mean_teacher import MeanTeacher
from asczoo.training.methods import curriculum_scores, pretrain, pseudo_label, spectrum_modulation, teacher_logits
from asczoo.training.mixed_batches import MixedBatches
from asczoo.training.quantizing import calibrate
from asczoo.training.reports import ClassificationReport, DetectionReport, TaggingReport
from asczoo.training.samplers import Balanced, Curriculum, Sampler, Shuffled
from asczoo.training.settings import Settings
from asczoo.training.unknown import fit_unknown_rule

__all__ = [
    "Balanced",
    "ClassificationReport",
    "Curriculum",
    "DetectionReport",
    "Distillation",
    "History",
    "LossTerm",
    "MeanTeacher",
    "MixedBatches",
    "Plan",
    "Sampler",
    "Settings",
    "Shuffled",
    "Step",
    "Supervised",
    "TaggingReport",
    "calibrate",
    "curriculum_scores",
    "fit",
    "fit_unknown_rule",
    "keep_freed_memory",
    "pretrain",
    "pseudo_label",
    "spectrum_modulation",
    "teacher_logits",
]
