"""The manual's site: uv run sphinx-build -W -c docs . build/manual

Its source is the repository's root, so a link between the pages, the notebooks and the changelog
is the same on the site and in a clone. Neither building the site nor reading it needs a network.
"""

import inspect
from importlib import metadata

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.util.inspect import stringify_signature

project = "thali"
release = metadata.version("thali")
extensions = ["myst_nb", "sphinx.ext.autodoc", "numpydoc"]

root_doc = "docs/index"
include_patterns = ["docs/**", "notebooks/*.ipynb", "CHANGELOG.md"]
exclude_patterns = [".*", "build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # tests/test_notebooks.py runs them, and stores their outputs

default_role = "py:obj"  # a name in a docstring's backticks is a link, where it has a page
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings say the types in words
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = "thali"
html_static_path = ["site/thali.css"]
html_css_files = ["thali.css"]
html_extra_path = ["site/index.html"]
html_sidebars = {root_doc: []}
html_show_copyright = html_copy_source = False
html_math_renderer = "mathml"
html_theme_options = {"secondary_sidebar_items": ["page-toc"], "show_toc_level": 2}


def _signature(app, what, name, thing, options, signature, returned):
    """PyMC's `__new__` hides the parameters of a distribution, and of a step. Show them."""
    if what == "class" and hasattr(thing, "dist"):
        return f"(name, {_parameters(thing.dist)}", None
    if what == "class" and hasattr(thing, "competence"):
        return f"({_parameters(thing.__init__).removeprefix('self, ')}", None
    if what == "function" and ", _" in (signature or ""):  # private parameters come last
        return signature[: signature.index(", _")] + ")", None
    return None


def _parameters(function):
    return stringify_signature(inspect.signature(function), show_annotation=False)[1:]


def _skip(app, what, name, thing, skip, options):
    """The fields of a named tuple are described with their class."""
    return skip or (thing.__doc__ or "").startswith("Alias for field")


def _write_formula(writer, node):
    """Write MathML, which browsers draw with no script to fetch."""
    # Large operators, with limits above and below, would need a font that not every reader has.
    kind = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(f'<span class="math {kind}">{convert(node.astext())}</span>')
    raise nodes.SkipNode


def setup(app):
    app.connect("autodoc-process-signature", _signature, priority=400)
    app.connect("autodoc-skip-member", _skip)
    app.add_html_math_renderer("mathml", (_write_formula, None), (_write_formula, None))
