"""The networks, one file a family.

Each maps a spectrogram (batch, channels, mels, frames) to logits or a `Detection`, ends in a `Head` named `head`, and
takes any input of at least `reach` frames.
"""
