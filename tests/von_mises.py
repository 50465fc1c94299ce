"""The manual's example of a user's family, taken from the page itself."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[1] / "docs" / "families.md").read_text("utf-8")
SOURCE = re.search(r"^```python\n(.*?)^```", _PAGE, re.DOTALL | re.MULTILINE)[1]
exec(SOURCE)
