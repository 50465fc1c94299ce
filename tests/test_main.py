import os
import subprocess
import sys
from importlib.metadata import version

import matplotlib.pyplot as plt
import pytest

from thali.__main__ import main


def test_the_command_fits_prints_and_saves_with_no_display(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "DISPLAY" not in k} | {
        "MPLBACKEND": "tkagg"
    }
    command = [sys.executable, "-m", "thali", "--output", "new/folder"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "3 clusters in 344 rows of 4 columns" in done.stdout
    assert "4 features in 200 rows of 36 columns" in done.stdout
    assert "Chain 3" in done.stdout  # its progress
    assert "Warning" not in done.stderr
    for name in ("thali-mixture.png", "thali-features.png"):
        assert plt.imread(tmp_path / "new/folder" / name)[..., :3].std() > 0.05


@pytest.mark.parametrize(
    ("flag", "answer"), [("--help", "--output"), ("--version", version("thali"))]
)
def test_flags(flag, answer, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([flag])
    assert answer in capsys.readouterr().out


def test_a_bad_folder_is_refused_before_fitting(tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="2"):
        main(["--output", str(tmp_path / "file")])
    printed = capsys.readouterr()
    assert "cannot write in" in printed.err
    assert not printed.out
