"""Checks that refuse, when a network is built, the sizes that it could not run with."""

from asczoo.errors import ModelError


def require_width(width: int, multiple: int = 1) -> None:
    """Refuse a `width` that is not a positive multiple of `multiple`."""
    if type(width) is not int or width < 1 or width % multiple:
        wanted = "a positive whole number" if multiple == 1 else f"a positive multiple of {multiple}"
        raise ModelError(f"width is a number of channels and must be {wanted} for this network, not {width!r}.")


def require_mels(mels: int, *, least: int = 1, multiple: int = 1) -> None:
    """Refuse fewer than `least` mel bins, or a number that `multiple` does not divide."""
    if mels < least:
        raise ModelError(f"This network needs at least {least} mels, not {mels}.")
    if mels % multiple:
        raise ModelError(f"This network needs a multiple of {multiple} mels for its equal sub-bands, not {mels}.")
