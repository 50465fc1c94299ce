"""The examples in the README, the manual and the docstrings run."""

import doctest
import importlib
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import thali

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = [
    path
    for pattern in ("estimators.py", "models/**/*.py", "inference/**/*.py")
    for path in sorted(ROOT.glob(pattern))
    if ">>>" in path.read_text("utf-8")
]
SLOW = (
    "arviz",
    "coming-from",
    "extending",
    "families",
    "follow-up",
    "mixtures-columns",
    "results",
    "roles",
    "tables",
)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def marked(page):
    return pytest.param(page, id=page.name, marks=pytest.mark.slow if page.stem in SLOW else ())


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples(page)])
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    plt.close("all")


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_a_modules_docstring_examples_give_what_they_say(path):
    name = ".".join(["thali", *path.relative_to(ROOT).with_suffix("").parts])
    result = doctest.testmod(importlib.import_module(name.removesuffix(".__init__")))
    plt.close("all")
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_reference_has_every_export():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    assert not set(thali.__all__) - set(re.findall(r":: thali\.(\w+)$", pages, re.MULTILINE))
