import logging
import multiprocessing
import os
import subprocess
import sys
import time

import psutil
import pytest

from parcelle.core.errors import ParcelleError
from parcelle.core.helpers import shared_map
from tests.support.servers import wait_for


def with_a_helper(mark, in_helper):
    """A function that returns its item and its process. The caller's own turn lasts until a helper has begun."""
    parent = os.getpid()

    def work(item):
        if os.getpid() != parent:
            mark.touch()
            in_helper(item)
        for _ in range(3000):
            if mark.exists():
                break
            time.sleep(0.01)
        return item, os.getpid()

    return work


def test_results_and_warnings_come_back_in_order_and_the_helper_ends(tmp_path, caplog):
    work = with_a_helper(
        tmp_path / "mark", lambda item: logging.getLogger("parcelle.x").warning("Item %d", item)
    )
    items, processes = zip(*shared_map(work, range(20), 1), strict=True)
    (helper,) = set(processes) - {os.getpid()}
    assert items == tuple(range(20))
    assert caplog.messages == [f"Item {item}" for item in items if processes[item] == helper]
    assert not psutil.pid_exists(helper)


@pytest.mark.parametrize("fault", [lambda _: os._exit(1), lambda _: 1 / 0], ids=["dies", "raises"])
def test_the_caller_does_the_work_of_a_helper_that_fails(tmp_path, fault):
    found = list(shared_map(with_a_helper(tmp_path / "mark", fault), range(20), 1))
    assert found == [(item, os.getpid()) for item in range(20)]
    assert (tmp_path / "mark").exists()


def test_an_error_comes_in_its_turn():
    def work(item):
        if item in (2, 4):
            raise ParcelleError(f"Item {item} is bad.")
        return item

    results = shared_map(work, range(9), 1)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(ParcelleError, match="Item 2"):
        next(results)


def total_of_sizes(numbers):
    return sum(shared_map(abs, numbers, 1))


def test_a_process_that_may_have_no_children_does_it_all():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(total_of_sizes, [range(-9, 0)]) == 45


def test_a_helper_ends_with_a_killed_script_which_it_did_not_run_again(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import os, time\n"
        "from parcelle.core.helpers import shared_map\n"
        "print('begun', flush=True)\n"
        "list(shared_map(lambda _: print(os.getpid(), flush=True) or time.sleep(60), range(2), 1))\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        lines = [parent.stdout.readline().strip() for _ in range(3)]
        helper = psutil.Process(int(lines[2]))
        parent.kill()
    assert lines[:2] == ["begun", str(parent.pid)]
    wait_for(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE, str, 10)
