"""Names are the user's, or an imported file's: shown to a person, they must stay text."""

from __future__ import annotations

import re

# Controls; line separators; what reorders the text after it; and halves of a pair, which UTF-8 can't hold.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep: str = "") -> str:
    """With each character that a terminal would act on written as Python's escape, but for those to `keep`."""
    return _ACTIVE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)
