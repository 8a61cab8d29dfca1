"""The short name by which a kernel is shown and selected."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import re

_LONGEST_ARGUMENTS = 48
_CLOSERS = {">": "<", ")": "("}


@functools.cache
def _runtime() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None


def demangled(symbol: str) -> str:
    """A name that isn't mangled, or can't be read, comes back as it is."""
    if not symbol.startswith("_Z") or (runtime := _runtime()) is None:
        return symbol
    demangle = runtime["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    if not (address := demangle(symbol.encode(errors="replace"), None, None, None)):
        return symbol
    try:
        return ctypes.string_at(address).decode(errors="replace")
    finally:
        runtime.free(ctypes.c_void_p(address))


def _split_last(text: str, closer: str) -> tuple[str, str]:
    """The text before its closing bracketed part, and that part."""
    depth = 0
    for at in range(len(text) - 1, -1, -1) if text.endswith(closer) else ():
        depth += (text[at] == closer) - (text[at] == _CLOSERS[closer])
        if not depth:
            return text[:at], text[at:]
    return text, ""


@functools.lru_cache(maxsize=1 << 16)
def label(name: str) -> str:
    """`reduce<float, 256>` for a symbol or its signature. Long template arguments give way to their digest."""
    signature = demangled(name).strip()
    function, arguments = _split_last(_split_last(signature, ")")[0], ">")
    if len(arguments) > _LONGEST_ARGUMENTS:
        arguments = f"<#{hashlib.sha256(arguments.replace(' ', '').encode(errors='replace')).hexdigest()[:6]}>"
    if function != signature:
        function = re.split(r"::| ", function.rstrip())[-1]
    return (function + arguments or signature).replace("/", "|")
