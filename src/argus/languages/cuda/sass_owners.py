"""Decides which region owns each machine instruction of a C++ kernel."""

from __future__ import annotations

import re
from dataclasses import replace

from argus.binary.kernel import Kernel
from argus.isa import opcodes as ops
from argus.languages import doubts
from argus.languages.base import Inputs, Ownership
from argus.languages.candidates import NOBODY
from argus.languages.cuda import arms
from argus.languages.cuda.namesakes import Namesakes
from argus.languages.cuda.places import Origin, Places
from argus.languages.cuda.regionmap import Calls, RegionMap
from argus.languages.cuda.source_files import CompiledChains, locate, renumbering, users_files
from argus.languages.line_table import extent, has_no_rows
from argus.languages.structural import INSTEAD
from argus.model.errors import InputError
from argus.model.findings import Finding
from argus.model.regions import Owner
from argus.model.sources import Frame
from argus.toolchain.demangle import label


def resolve(kernel: Kernel, inputs: Inputs) -> Ownership:
    """Among the `loaded` texts may be PTX, named `*.ptx`, as well as what the program gave NVRTC."""
    texts = [*filter(None, [inputs.ptx]), *(source.text for source in inputs.loaded if source.path.endswith(".ptx"))]
    loaded = [source for source in inputs.loaded if not source.path.endswith(".ptx")]
    marks, folders = inputs.marks, inputs.folders
    try:
        lines = renumbering(kernel, loaded, folders)
    except InputError as error:
        finding = Finding("source_missing", "missing", f"the markers of {kernel.label} can't be placed. {error}")
        return Ownership([NOBODY] * len(kernel.instructions), findings=[finding])
    namesakes = Namesakes(users_files(kernel, marks, loaded, folders))
    places = Places(kernel, texts, lines, namesakes) if kernel.cubin.has_lines else None
    if places is None or places.entry is None:
        message = f"{kernel.label} has no line information. {INSTEAD} For markers and lines, compile it with -lineinfo."
        return Ownership((), findings=[Finding("no_line_info", "missing", message)])
    seen, marks = lines.alike(places.seen), lines.marks(marks)
    located = locate(kernel, CompiledChains(places.entry, seen, places.doubted), marks, loaded, folders)
    regions = RegionMap(located.files, marks, seen, kernel.label)
    origins = [replace(origin, places=lines.alike(origin.places)) for origin in places.origins(regions)]
    if kernel.cubin.data(".debug_info"):
        origins = [_rooted(origin, places.entry, regions) for origin in origins]
    origins = _called(kernel, arms.shared(kernel, origins, regions))
    located.findings += _of_build(kernel)
    shown = lines.shown()
    owners = {origin: origin.owner(regions, shown) for origin in set(origins)}
    sources = [*(outline.source for outline in located.files.values()), *lines.originals.values()]
    if places.entry.file in located.lost:
        return Ownership([Owner((), "none", owners[origin].line) for origin in origins], findings=located.findings)
    listed = regions.regions({(places.entry,), *(place for origin in owners for place in origin.places)})
    located.findings += doubts.undecided(regions.undecided, owners.values())
    located.findings += doubts.in_macro_arguments(regions.in_macro_arguments, owners.values())
    return Ownership([owners[origin] for origin in origins], listed, sources, located.findings)


def _of_build(kernel: Kernel) -> list[Finding]:
    if kernel.cubin.data(".debug_info"):
        message = "was compiled with -G, which turns off optimisation and names no callers. Use -lineinfo instead."
        return [Finding("debug_build", "warning", f"{kernel.label} {message}")]
    called = (re.search(r"`\((.*)\)", i.operands) for i in kernel.instructions if i.is_a(ops.EXTERNAL_CALL))
    if names := sorted({label(name[1]) for name in called if name and f".text.{name[1]}" in kernel.cubin.sections}):
        message = f"calls {', '.join(names)}, compiled separately. Their instructions and regions are left out."
        return [Finding("separate_functions", "warning", f"{kernel.label} {message} To see them, let them be inlined.")]
    return []


def _rooted(origin: Origin, entry: Frame, regions: RegionMap) -> Origin:
    """Without inline chains, only the kernel's own lines have a known region."""
    is_own = all(regions.function(place[:1]) is regions.function((entry,)) for place in origin.places)
    return origin if is_own else Origin((), "none")


def _called(kernel: Kernel, origins: list[Origin]) -> list[Origin]:
    """A function that isn't inlined lies in the regions that call it."""
    flow, origins = kernel.flow, list(origins)
    extents = {extent(symbol).start: (symbol, extent(symbol)) for symbol in kernel.subroutines}
    calls = [(index, callee) for index in range(flow.padding_start) if (callee := flow.callee(index)) is not None]
    entered: set[int] = set()

    def enter(start: int) -> None:
        if start in entered:
            return
        entered.add(start)
        symbol, own_code = extents[start]
        callers: list[Calls] = []
        for index in (index for index, callee in calls if callee == start and index not in own_code):
            for outer in (outer for outer, (_, inside) in extents.items() if index in inside):
                enter(outer)
            callers += origins[index].places or [()] * (origins[index].method == "frame")
        for index in own_code:
            own = origins[index]
            if has_no_rows(symbol) or not own.places:
                origins[index] = Origin(tuple(dict.fromkeys(callers)), "caller")
            else:
                origins[index] = replace(
                    own, places=tuple({outer + inner for outer in callers for inner in own.places})
                )

    for start in extents:
        enter(start)
    return origins
