import os
import re
import subprocess
import sys
from importlib.metadata import version

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import thali
from thali.__main__ import main


def test_the_command_fits_prints_and_saves_with_no_display(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "DISPLAY" not in k} | {
        "MPLBACKEND": "tkagg"
    }
    command = [sys.executable, "-m", "thali", "--output", "new/folder"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "6 clusters in 344 rows of 7 columns" in done.stdout
    assert "Categories: island, sex." in done.stdout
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


def test_a_saved_spreadsheet_is_fitted(tmp_path, capsys):
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], [40, 25])
    table = pd.DataFrame({"size": rng.normal(10 * group), "mass": rng.normal(-10 * group)})
    table = table.assign(coat=np.where(group, "red", "grey"), day="2024-03-01", cluster="old")
    table.loc[3, "size"] = table.loc[50, "coat"] = None
    path = tmp_path / "foxes.csv"
    path.write_text("Foxes;;;;\n;;;;\n" + table.to_csv(sep=";", decimal=",", index=False))
    main([str(path), "--ignore", "day", "-o", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "Line 1 is skipped as a title: 'Foxes'." in printed
    assert "2 clusters in 65 rows" in printed
    saved = pd.read_csv(tmp_path / "foxes-clusters.csv")
    assert saved["cluster (thali)"].tolist() == group.tolist()
    pd.testing.assert_frame_equal(saved[table.columns], table)
    assert thali.load(tmp_path / "foxes-clusters.nc").n_clusters == 2
    assert (tmp_path / "foxes-clusters.png").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (None, [], "table.csv: No such file"),
        (
            "a,b\n1,2\n3,4\n5,n.d.\n",
            [],
            "Line 4 of column 'b' .* --na-values 'n.d.'.* --ignore 'b'",
        ),
        ('a,b\n1,"2,500"\n3,"4,100"\n', [], "--thousands ',' or with --decimal ','"),
        ("a,b\n1,2\n3,5\n", ["--ignore", "c"], "'c'"),
    ],
)
def test_a_bad_file_gets_the_commands_own_remedy(text, options, message, tmp_path, capsys):
    if text:
        (tmp_path / "table.csv").write_text(text)
    with pytest.raises(SystemExit, match="1"):
        main([str(tmp_path / "table.csv"), *options, "-o", str(tmp_path)])
    assert re.search(message, capsys.readouterr().err)


def test_options_for_a_file_are_not_ignored_without_one(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--ignore", "id", "table.csv"])
    assert "name its FILE" in capsys.readouterr().err
