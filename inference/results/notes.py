"""What happened during a fit that its user should know."""

from typing import Self

# The kinds that make an answer less than it seems, and so are also raised as warnings.
WARNED = frozenset({"cap", "bound", "interrupted"})


class Note(str):
    """A sentence for the summary. Its `kind` says what it is about, for programs."""

    __slots__ = ("kind",)
    kind: str

    def __new__(cls, text: str, kind: str = "other") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note
