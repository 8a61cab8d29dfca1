"""Where in a PyTorch program a call to CUDA comes from."""

from __future__ import annotations

from typing import NamedTuple

FORWARD, BACKWARD, OPTIMISER = "forward", "backward", "optimiser"
LOADING, SET_UP, OTHER = "data loading", "set-up", "other"
_SEPARATOR = "\t"


class Site(NamedTuple):
    """`module` is a path such as `model.layers.0.mlp`, and `operands` has the types and shapes of the tensors.

    `line` is the innermost line of the user's own code. `library_line` is one further in, as in a model that a package
    defines. Backward work has the module, operands and lines of the forward work that it belongs to.
    """

    phase: str = ""
    module: str = ""
    operator: str = ""
    operands: str = ""
    line: str = ""
    library_line: str = ""

    @property
    def text(self) -> str:
        return _SEPARATOR.join(field.replace(_SEPARATOR, " ") for field in self)

    @classmethod
    def parse(cls, text: str) -> Site:
        return cls(*text.split(_SEPARATOR)[: len(cls._fields)])

    @property
    def place(self) -> str:
        """Its lines, for a reader."""
        return ", in ".join(filter(None, (self.line, self.library_line)))
