"""Ends a private Ray's processes, and removes its folder, once the driver has gone.

Ray's agents otherwise outlive a killed driver by a minute. The driver runs this file with the folder
and the IDs of the processes that it started, and holds our standard input open for as long as it needs them.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil


def watch(folder: str, started: list[int]) -> None:
    roots = [psutil.Process(pid) for pid in started]
    family, driver_left = set(roots), False
    while not driver_left:
        for root in roots:
            with suppress(psutil.NoSuchProcess):
                family.update(root.children(recursive=True))
        driver_left = bool(select.select([sys.stdin], [], [], 1)[0])
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()  # psutil makes sure that the ID has not passed to another process.
    psutil.wait_procs(family, timeout=0.5)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1], [int(pid) for pid in sys.argv[2:]])
