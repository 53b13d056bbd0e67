"""The output file of DCASE Task 1."""

from pathlib import Path

from asczoo.data import ClipSource, load_clips
from asczoo.data.clip import clip_names
from asczoo.errors import DataError, ModelError
from asczoo.evaluation.predictions import score_clips
from asczoo.model import AudioModel
from asczoo.tables import write_table


def write_submission(
    model: AudioModel, data: ClipSource, path: str | Path, overwrite: bool = False, progress: bool = True
) -> None:
    """Write DCASE Task 1's tab-separated output: filename, scene_label and a probability for each class.

    The clips need no labels. Of a divided data set, the test part is used.
    """
    if model.task != "classification":
        raise ModelError("A submission file holds one scene for each clip, so it needs a classification model.")
    if Path(path).exists() and not overwrite:
        raise DataError(f"{path} already exists; choose another name, or ask to overwrite it.")
    clips = load_clips(data, "test")
    rows = (
        [name, model.labels[row.argmax()], *(float(f"{value:.6g}") for value in row)]
        for name, row in zip(clip_names(clips), score_clips(model, clips, progress), strict=True)
    )
    write_table(path, ["filename", "scene_label", *model.labels], rows, separator="\t")
