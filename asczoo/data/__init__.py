"""Every data set becomes a list of `Clip`, which can be split safely and decoded once."""

from asczoo.data.cache import decode_clips
from asczoo.data.clip import Clip
from asczoo.data.datasets import CAS_LABELS, TAU_SPLITS, cas2023, cochlscene, esc50, tau
from asczoo.data.locating import audio_files, locate_files
from asczoo.data.sources import ClipSource, clip_labels, load_clips
from asczoo.data.splits import related_clips, split_clips

__all__ = [
    "CAS_LABELS",
    "TAU_SPLITS",
    "Clip",
    "ClipSource",
    "audio_files",
    "cas2023",
    "clip_labels",
    "cochlscene",
    "decode_clips",
    "esc50",
    "load_clips",
    "locate_files",
    "related_clips",
    "split_clips",
    "tau",
]
