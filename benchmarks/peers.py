"""Run the R peers, on one thread. Debian has them as r-cran-bayesm and r-cran-mclust."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def installed(package: str) -> bool:
    """Whether R and the package are there. If not, say that the peer is skipped."""
    command = ["Rscript", "-e", f"library({package})"]
    found = shutil.which("Rscript") and subprocess.run(command, capture_output=True).returncode == 0
    if not found:
        print(f"Skipping {package}: install r-cran-{package} and libopenblas0-pthread.")
    return bool(found)


def run_peer(peer: str, x: np.ndarray, *numbers: int) -> tuple[float, np.ndarray]:
    """The seconds that a peer in peers.R takes, and its result."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "x.csv"), x, delimiter=",")
        output = subprocess.run(
            ["Rscript", Path(__file__).with_name("peers.R"), peer, path, *map(str, numbers)],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            check=True,
        ).stdout.split()
    return float(output[0]), np.array(output[1:], float)
