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
    "01_penguins": r"found 6 groups among 344 penguins .* species and sex of 33[0-3] of the 333",
    "02_patients": r"found 2 types of patient, though it gave probability 0\.[1-5] ",
    "03_questionnaire": r"found 4 classes.* by 0\.[78]\d \(90% interval 0\.\d+ to 0\.",
    "04_tissues": r"found (\d+) clusters among 189 samples, of which \1 held a single tissue",
    "05_errors": r"found 2 groups.* symmetry was 0\.01[0-3] .* against 0\.02",
    "06_images": r"(99\.\d|100\.0)% of the assignments are right(?s:.*)found 5 parts",
    "07_checking": r"Converged: False(?s:.*)Converged: True(?s:.*)Converged: True",
    "08_angles": r"VonMises passes\.\nCareless fails(?s:.*)3 clusters in 600 rows",
    "09_own_model": r"rose from 2\d% in 1960 to [78]\d% in 2015",
    "10_gaussians": r"mean wait\s+8[23]\.",
    "11_buffet": r"ibp\s+alpha\s+1\.[45]",
    "12_galaxies": r"thali\s+0\.0[5-7]\d\s+0\.1[1-4]\d\s+0\.(1[6-9]|20)",
}
QUICK = "01_penguins", "10_gaussians"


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
    assert code[-1].outputs
    assert not [each for each in outputs(notebook) if each.get("name") == "stderr"]
    assert not re.search(
        r"site-packages|Warning|draws/s|Traceback|/(tmp|home|root|Users)/", text(notebook)
    )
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
