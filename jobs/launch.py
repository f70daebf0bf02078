"""Run a parcelle command from a job's working directory, where only its dependencies need be installed."""

import sys
from pathlib import Path


def launch(command: str) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "platform"))
    from parcelle.cli.main import main

    raise SystemExit(main([command, *sys.argv[1:]]))
