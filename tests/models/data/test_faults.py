import io

import pandas as pd
import pytest

from thali.models.data.reading import read_table


def read(text, **options):
    return read_table(pd.read_csv(io.StringIO(text)), **options)


def with_cells(*cells):
    return "a,b\n" + "".join(f'{row}.5,"{cell}"\n' for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cells(1.5, "n.d.", 3), r"Row 1 of column 'b' holds 'n.d.'.*na_values=\['n.d.'\]"),
        (with_cells("1,5", "2,25"), "Row 0 of column 'b' holds '1,5'.*decimal=','"),
        (with_cells(900, "1,200"), "Row 1 of column 'b' holds '1,200'.*thousands=','"),
        (with_cells("1 200", "3 400"), "'1 200'.*thousands="),
        (with_cells("$5", "$7.50"), r"'\$5'.*Remove the signs"),
        (with_cells(*(f"{n} kg" for n in range(20))), "'0 kg'.*a unit"),
        (with_cells("2020-01-31", "2020-02-01"), "'b' holds '2020-01-31'.*a date"),
        (with_cells("31/01/2020", "1/2/20"), "a date"),
        (with_cells("Jan 31, 2020", "1 Feb 2020"), "a date"),
        ("a,b\nmm,kg\n1,2\n3,4\n", "Row 0 of column 'a' holds 'mm'.*units.*skiprows="),
        ("Survey,\na,b\nx,u\ny,u\n", "starts with 'b'.*title.*skiprows="),
        ("Survey\na,b\nx,u\ny,u\n", "starts with 'b'.*title.*skiprows="),
        ("a,b\nx,u\na,b\ny,u\n", "Row 1 repeats the header"),
        ("a,b\n" + "1,2\n3,4\n" * 6 + "24,36\n", "Row 12 holds the totals"),
        ("a;b\n1;2\n3;4\n", "'a;b' holds '1;2'.*sep=';'"),
        ("a;b\n1,5;2,5\n3,5;4,5\n", "sep=';'"),
        ("a\tb\nx\tu\ny\tu\n", r"sep='\\t'"),
        ("a b\n1 2\n3 4\n", r"sep='\\\\s\+'"),
    ],
)
def test_a_misread_file_is_refused_with_the_cell_and_the_remedy(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    "cells", [("5 mg", "10 mg"), ("18-25", "26-40"), ("May", "June"), ("a, b", "c; d")]
)
def test_labels_that_resemble_faults_are_categories(cells):
    assert set(read(with_cells(*cells * 3)).schema[1].levels) == set(cells)


@pytest.mark.parametrize("kind", ["category", "ignore"])
def test_the_user_may_accept_a_refused_column(kind):
    assert read(with_cells(1, 2, "3+"), columns={"b": kind}).schema[1].kind == kind
