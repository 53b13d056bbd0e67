"""The zoo's factories, one file a family. Importing this package registers them.

Every factory takes these arguments, and returns an `AudioModel` with random weights:

- `labels`: the classes, in the order of the outputs.
- `width`: the number of channels that the family's other widths follow from.
- `sample_rate`: moves the report's front end to this rate, keeping its window and hop in seconds.
- `frontend`: `LogMel` settings that replace the report's.
- `clip_seconds`: the length of a training clip, and of the windows that long recordings are cut into.
"""

from asczoo.zoo.factories import bc_resnet, cp_mobile, crnn, fused_mobile, mar_cnn, pacn, se_trans, tf_sepnet

__all__ = ["bc_resnet", "cp_mobile", "crnn", "fused_mobile", "mar_cnn", "pacn", "se_trans", "tf_sepnet"]
