"""Files as people save them give the same table, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

from thali.models.data.files import Layout, read_file

PLAIN = 'site,depth,code\n"Dream, west",1.5,007\nNone,,012\n,-1200.25,007\n'
EXPECTED = pd.DataFrame(
    {
        "site": ["Dream, west", "None", None],
        "depth": [1.5, np.nan, -1200.25],
        "code": ["007", "012", "007"],
    }
)
EUROPEAN = "site;depth;code\nDream, west;1,5;007\nNone;-;012\nNA;−1200,25;007\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **layout):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_file(path, Layout(**layout))

    return read


SAME = {
    "plain": (PLAIN, {}),
    "Windows": ("\ufeff" + PLAIN.replace("\n", "\r\n"), {}),
    "decimal commas": (EUROPEAN, {}),
    "tabs": (EUROPEAN.replace(";", "\t"), {}),
    "a title": ("Survey of 2024\n\n" + PLAIN, {}),
    "a padded title and empty rows": ("Survey,,\n,,\n" + PLAIN.replace("\nNone", "\n\nNone"), {}),
    "a separator line": ("sep=;\n" + EUROPEAN, {}),
    "a note": (PLAIN + ",,\nSource: a survey,,\n", {}),
    "trailing separators": (PLAIN.replace("\n", ",\n"), {}),
    "a wide title": ("a,b,c\n" + PLAIN + "x,1,2\n", {"skiprows": 1, "skipfooter": 1}),
    "grouped digits": (EUROPEAN.replace("1200", "1.200"), {"thousands": ".", "decimal": ","}),
    "a word for no data": (PLAIN.replace("None,,", "None,n.d.,"), {"na_values": ["n.d."]}),
    "UTF-16": (PLAIN.encode("utf-16"), {"encoding": "utf-16"}),
}


@pytest.mark.parametrize(("text", "layout"), SAME.values(), ids=SAME)
def test_the_same_table(read, text, layout):
    pd.testing.assert_frame_equal(read(text, **layout).frame.reset_index(drop=True), EXPECTED)


def test_rows_keep_their_line_numbers_and_skipped_text_is_reported(read):
    frame, remarks = read("Survey\n\na,b,c\n1,2,\n\n3,4,\nEnd\n")
    assert frame.to_dict() == {"a": {4: 1, 6: 3}, "b": {4: 2, 6: 4}}
    assert remarks == [
        "Line 1 is skipped as a title: 'Survey'.",
        "Line 7 is skipped as a note: 'End'.",
        "Empty, and left out: c.",
    ]


@pytest.mark.parametrize(
    ("text", "layout", "columns"),
    [
        (",x\na,1\nb,2\n", {}, {"column 1": ["a", "b"], "x": [1, 2]}),
        ("x,y\na,1,3\nb,2,4\n", {}, {"column 1": ["a", "b"], "x": [1, 2], "y": [3, 4]}),
        ("x\n1,5\n2\n3,25\n", {}, {"x": [1.5, 2, 3.25]}),
        ("1,2\n3,4\n", {"header": False}, {"column 1": [1, 3], "column 2": [2, 4]}),
        ("400,410\n3,4\n", {"skiprows": 0}, {"400": [3], "410": [4]}),
        ("a,b\nx,1\ny,\n", {}, {"a": ["x", "y"], "b": [1, np.nan]}),
    ],
)
def test_unusual_headers_and_last_rows(read, text, layout, columns):
    found = read(text, **layout).frame.reset_index(drop=True)
    pd.testing.assert_frame_equal(found, pd.DataFrame(columns))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("é,b\n1,2\n".encode("cp1252"), "--encoding"),
        ("1.5,red\n2.5,red\n", "Line 1.* --no-header"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "Line 3 has 3 cells"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a;b\n1,5;1.200\n2,5;1.300\n", "Line 2 of column 'b'.* --thousands"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
