"""What may name a region. Every marker checks it, so this imports next to nothing."""

from __future__ import annotations

from argus.model.errors import InputError


def region_name(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f'a region needs a name, as in argus.region("softmax"), and got {type(name).__name__}.')
    if not name or "/" in name or name.startswith("("):
        raise InputError(f"{name!r} can't name a region: use a name that isn't empty, has no '/' and no leading '('.")
    return name
