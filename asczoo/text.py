"""Show users' text as text."""

import re

# Control characters, line separators, what reverses the direction of writing, and bytes of a name that are not text.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Text on one line, with whatever a terminal or a page would act on written out as escapes."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))
