"""Every data set becomes a list of `Clip`, which can be split safely and decoded only once."""

from asczoo.audio.searching import audio_files
from asczoo.data.cache import decode_clips
from asczoo.data.clip import Clip, ListedClips
from asczoo.data.datasets import CAS_LABELS, TAU_SPLITS, cas2023, cochlscene, esc50, fsd50k, tau
from asczoo.data.desed import DESED_PARTS, load_desed
from asczoo.data.locating import locate_files
from asczoo.data.relations import related_clips
from asczoo.data.soundscapes import mix_soundscapes
from asczoo.data.sources import ClipSource, clip_labels, event_labels, is_divided, load_annotated, load_clips
from asczoo.data.splits import split_clips

__all__ = [
    "CAS_LABELS",
    "DESED_PARTS",
    "TAU_SPLITS",
    "Clip",
    "ClipSource",
    "ListedClips",
    "audio_files",
    "cas2023",
    "clip_labels",
    "cochlscene",
    "decode_clips",
    "esc50",
    "event_labels",
    "fsd50k",
    "is_divided",
    "load_annotated",
    "load_clips",
    "load_desed",
    "locate_files",
    "mix_soundscapes",
    "related_clips",
    "split_clips",
    "tau",
]
