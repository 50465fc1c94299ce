"""What happened during a fit that its user should know."""

from typing import Self

from ...models.data.table import Table

# The kinds that make an answer less than it seems, and so are also raised as warnings.
WARNED = frozenset({"cap", "bound", "interrupted"})
_READ_AS = {"category": "Categories", "ordinal": "Ordinal", "count": "Counts"}
_NAMED = 6  # columns in a remark


class Note(str):
    """A sentence for the summary. Its `kind` says what it is about, for programs."""

    __slots__ = ("kind",)
    kind: str

    def __new__(cls, text: str, kind: str = "other") -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def remarks_on(table: Table) -> list[str]:
    """How the columns were read, unless all are plain measurements."""
    read: dict[str, list[str]] = {}
    for name, column in zip(table.names, table.schema, strict=True):
        if column.appended:
            continue
        if column.roles:
            for role in column.roles:
                read.setdefault(role.capitalize().replace("_", " "), []).append(str(name))
        elif column.kind in _READ_AS:
            read.setdefault(_READ_AS[column.kind], []).append(str(name))
        elif column.note:
            how = "Left out" if column.kind == "ignore" else "Measured"
            read.setdefault(how, []).append(f"{name} ({column.note})")
    remarks = []
    for how, names in read.items():
        more = f", and {len(names) - _NAMED} more in fit.columns" if len(names) > _NAMED else ""
        remarks.append(f"{how}: {', '.join(names[:_NAMED])}{more}.")
    return remarks
