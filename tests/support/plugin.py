"""The example plug-in, as pip installs it."""

import shutil
import subprocess
import sys
from pathlib import Path

SETTINGS = ["model.encoder=chebyshev", "model.order=3", "model.width=16", "model.readout=regions"]


def install_example(folder):
    """Gives the folder to put on the path. The copy keeps pip's leftovers out of the checkout."""
    source = shutil.copytree(Path(__file__).parents[2] / "examples" / "plugin", folder / "source")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", folder / "site", source],
        check=True,
    )
    return folder / "site"
