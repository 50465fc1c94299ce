"""The command line of a script of measurements."""

import argparse
import warnings
from collections.abc import Callable


def run_parts(description: str | None, *functions: Callable[[], object]) -> None:
    """Run the parts that the command names, or else all of them, each under its docstring."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    warnings.simplefilter("ignore", UserWarning)
    for part in parser.parse_args().parts or parts:
        print(f"\n{parts[part].__doc__}", flush=True)
        parts[part]()
