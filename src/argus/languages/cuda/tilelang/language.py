"""TileLang, behind the interface of all languages."""

from __future__ import annotations

from dataclasses import replace
from pathlib import PurePath

from argus.binary.kernel import Kernel
from argus.binary.ptx import Ptx
from argus.languages.base import Inputs, Keeper, Nesting, Ownership
from argus.languages.cuda import ptx_owners, sass_owners
from argus.languages.cuda.tilelang.internals import watching
from argus.languages.cuda.tilelang.internals.tracing import NAME
from argus.languages.cuda.tilelang.stages import with_stages
from argus.languages.line_table import compiled_stamps
from argus.languages.python.dialect import Dialect
from argus.languages.python.files import is_python
from argus.languages.python.language import NOTHING, PythonLanguage
from argus.languages.stacks import owners
from argus.languages.stacks.generated import Generated
from argus.languages.stacks.table import stacks_in
from argus.languages.through_ptx import why_not_own
from argus.model.regions import Owner


def _has_table(kernel: Kernel, inputs: Inputs) -> bool:
    stacks = stacks_in(inputs.ptx, kernel.name)
    has_text = stacks is not None and any(source.path == stacks.generated for source in inputs.loaded)
    return has_text and not why_not_own(kernel, inputs.ptx, from_disk=False)


class TileLang(PythonLanguage):
    """Its own `#line` can't be believed: what a pass has rebuilt, such as a pipelined copy, loses its line."""

    name = NAME
    dialect = Dialect("tilelang", NOTHING.pattern)
    marked = NOTHING
    compiler = "tilelang"
    needs_watching = True

    def recognises(self, kernel: Kernel, inputs: Inputs) -> bool:
        """Generated code that the user has saved and compiled without directives is C++ like any other."""
        files = list(compiled_stamps(kernel.cubin))
        has_its_headers = any("tl_templates" in PurePath(file).parts for file in files)
        return bool(watching.generated_file(kernel.cubin)) or (has_its_headers and any(map(is_python, files)))

    def ownership(self, kernel: Kernel, inputs: Inputs) -> Ownership:
        if not _has_table(kernel, inputs):
            return owners.unwatched(kernel, inputs, watching.RELEASES)
        generated = Generated(kernel.name, inputs)
        found = generated.ownership(sass_owners.resolve(kernel, generated.by_lines))
        return replace(found, owners=with_stages(kernel, inputs.ptx or "", found.owners))

    def statement_owners(self, kernel: Kernel, ptx: Ptx, inputs: Inputs) -> tuple[list[Owner], Nesting]:
        if not _has_table(kernel, inputs):
            return super().statement_owners(kernel, ptx, inputs)
        generated, cuda = Generated(kernel.name, inputs), [each for each in inputs.loaded if not is_python(each.path)]
        by_lines = ptx_owners.resolve(ptx, kernel.name, generated.by_lines.marks, cuda)
        return list(map(generated.owner, by_lines)), Nesting()

    def watch_compiler(self, keeper: Keeper, sm: int | None) -> None:
        watching.watch(keeper)
        if sm:
            watching.compile_for(sm)
