"""Run a command under a cap on memory and on CPU time, which a busy machine does not change."""

import subprocess
import sys

_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
from parcelle.cli.main import main
sys.exit(main(sys.argv[2:]))
"""


def run_capped(arguments, seconds):
    return subprocess.run(
        [sys.executable, "-c", _SCRIPT, str(seconds), *arguments], capture_output=True, text=True
    )
