"""One training loop, the pieces that plug into it, and the jobs built on it."""

from asczoo.training.history import History
from asczoo.training.loop import fit
from asczoo.training.losses import Distillation, LossTerm, Step, Supervised
from asczoo.training.samplers import Balanced, Curriculum, Sampler, Shuffled
from asczoo.training.settings import Settings

__all__ = [
    "Balanced",
    "Curriculum",
    "Distillation",
    "History",
    "LossTerm",
    "Sampler",
    "Settings",
    "Shuffled",
    "Step",
    "Supervised",
    "fit",
]
