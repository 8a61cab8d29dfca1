"""What may name a region or a tag. Every marker checks it, so this imports next to nothing."""

from __future__ import annotations

from argus.model.errors import InputError


def _fits_a_path(name: str) -> bool:
    return bool(name) and "/" not in name and not name.startswith("(")


def region_name(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f'a region needs a name, as in argus.region("softmax"), and got {type(name).__name__}.')
    if not _fits_a_path(name):
        raise InputError(f"{name!r} can't name a region: use a name that isn't empty, has no '/' and no leading '('.")
    return name


def tag_name(name: object) -> str:
    """A scope is written `tag.layer=3,warp`."""
    if not isinstance(name, str):
        raise InputError(f'a tag needs a name, as in argus.tag("layer", i), and got {type(name).__name__}.')
    if not _fits_a_path(name) or "," in name or "=" in name:
        raise InputError(
            f"{name!r} can't name a tag: use a name that isn't empty, has no '/', ',' or '=', and no leading '('."
        )
    return name
