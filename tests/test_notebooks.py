"""The notebooks run, and read well unrun. Run this file as a script to refresh their outputs."""

import json
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"

# Something that each notebook's prose takes for granted about its output.
FINDINGS = {
    "1_gaussians": r"mean wait\s+8[23]\.",
    "2_penguins": "3 clusters in 344 rows",
    "3_galaxies": r"thali\s+0\.0[5-7]\d\s+0\.1[1-4]\d\s+0\.(1[6-9]|20)",
    "4_gaps": r"coverage: (8[5-9]|9[0-5])%",
    "5_buffet": r"ibp\s+alpha\s+1\.[45]",
    "6_images": r"9[89]\.\d% of the cells of Z are right",
    "7_extending": r"wrong, using the island:\s+\d\n",
    "8_angles": r"VonMises passes\.\nCareless fails(?s:.*)3 clusters in 600 rows",
}
QUICK = "1_gaussians", "2_penguins"


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def execute(name):
    # The time limit, a cell, leaves room for compiling the kernels.
    client = NotebookClient(read(name), timeout=300, record_timing=False, coalesce_streams=True)
    return client.execute()


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text(notebook):
    return "\n".join(each.get("text") or each.data["text/plain"] for each in outputs(notebook))


def test_every_notebook_is_listed():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == list(FINDINGS)


@pytest.mark.parametrize("name", FINDINGS)
def test_the_stored_outputs_are_whole_and_clean(name):
    notebook = read(name)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "az." in code[-1].source
    assert not [each for each in outputs(notebook) if each.get("name") == "stderr"]
    assert not re.search(r"site-packages|Warning|draws/s|Traceback", text(notebook))
    assert re.search(FINDINGS[name], text(notebook))
    assert len(json.dumps(notebook)) < 500_000


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in FINDINGS]
)
def test_it_runs(name):
    assert re.search(FINDINGS[name], text(execute(name)))


def without_notices(notebook):
    """Whether kernels were compiled is a fact about the machine, and not worth storing."""
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if re.fullmatch(r"Compiling thali's kernels.*\n", output.get("text", "")):
                cell.outputs.remove(output)
    return notebook


if __name__ == "__main__":
    for name in sys.argv[1:] or FINDINGS:
        nbformat.write(without_notices(execute(name)), FOLDER / f"{name}.ipynb")
