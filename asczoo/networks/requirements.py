"""Checks that refuse, when a network is built, the sizes that it could not run with."""

from numbers import Integral

from asczoo.errors import ModelError


def require_width(width: int, multiple: int = 1, most: int = 512) -> None:
    """Refuse a `width` that is not a multiple of `multiple`, from that up to `most`."""
    if not isinstance(width, Integral) or not 1 <= width <= most or width % multiple:
        kind = "a whole number" if multiple == 1 else f"a multiple of {multiple}"
        raise ModelError(f"width is {width!r}; it counts channels, and must be {kind} from {multiple} to {most}")


def require_mels(mels: int, *, least: int = 1, multiple: int = 1) -> None:
    """Refuse fewer than `least` mel bins, or a number that `multiple` does not divide."""
    if mels < least:
        raise ModelError(f"this network needs at least {least} mels, not {mels}")
    if mels % multiple:
        raise ModelError(f"this network needs a multiple of {multiple} mels for its equal sub-bands, not {mels}")
