import os
import shutil
import signal
import stat
import sys
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parcelle.core.errors import ParcelleError
from parcelle.core.output_folder import output_folder
from parcelle.core.storage import Location

OLD = {"report.html": b"old", "metrics.json": b"old", "tables/a.csv": b"old", "tables/b.csv": b"old"}
NEW = {"report.html": b"new", "metrics.json": b"new", "tables/a.csv": b"new", "figures/c.svg": b"new"}
MINE = {"notes.txt": b"mine", "tables/mine.csv": b"mine", "figures/paper/1.pdf": b"mine"}


def put(folder, files):
    for name, content in files.items():
        (Location.of(folder) / name).write(content)


def run(out, files, command="finetune", overwrite=True, **options):
    with output_folder(out, command, overwrite, **options) as folder:
        put(folder, files)


def shown(folder):
    files = {str(file.relative_to(folder)): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_bytes() for name, file in files.items() if not name.startswith(".")}


@pytest.fixture(params=["swapped", "file by file"])
def out(request, tmp_path, monkeypatch):
    """Earlier results among the user's files. The working directory cannot be swapped."""
    folder = tmp_path / "odd %20 #?[.]"
    run(folder, OLD)
    put(folder, MINE)
    monkeypatch.chdir(folder if request.param == "file by file" else tmp_path)
    return folder


def test_only_what_an_earlier_run_wrote_is_replaced(out, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    put(elsewhere, OLD)
    (out / "link").symlink_to(elsewhere)
    (out / "empty").mkdir()
    out.chmod(0o750)
    run(out, NEW)
    assert shown(out) == NEW | MINE and shown(out / "link") == OLD and (out / "empty").is_dir()
    assert stat.S_IMODE(out.stat().st_mode) == 0o750
    assert Path.cwd().exists() and not list(out.parent.rglob("*.partial"))


def test_a_users_file_with_the_name_of_a_new_one_is_kept(out):
    put(out, {"figures/c.svg": b"mine too"})
    run(out, NEW)
    assert shown(out).items() > NEW.items() and b"mine too" in shown(out).values()


def test_a_failed_run_changes_nothing(out):
    with pytest.raises(KeyboardInterrupt), output_folder(out, "finetune", True) as folder:
        put(folder, NEW)
        raise KeyboardInterrupt
    assert shown(out) == OLD | MINE and not list(out.parent.rglob("*.partial"))


@pytest.mark.parametrize(
    ("place", "command", "overwrite", "message"),
    [
        (".", "finetune", False, "add --overwrite"),
        (".", "finetune", None, "remove it"),
        (".", "evaluate", True, "did not write it"),
        ("tables", "finetune", True, "did not write it"),
        ("notes.txt", "finetune", True, "did not write it"),
        ("notes.txt/below", "finetune", True, "cannot be written"),
    ],
)
def test_a_place_that_is_taken_is_refused_before_any_work(out, place, command, overwrite, message):
    with pytest.raises(ParcelleError, match=message), output_folder(out / place, command, overwrite):
        pytest.fail("It began to work.")
    assert shown(out) == OLD | MINE


def test_of_two_at_once_only_one_writes_also_from_another_home(out, monkeypatch, tmp_path_factory):
    with pytest.raises(ParcelleError, match="meanwhile"), output_folder(out, "finetune", True) as first:
        with pytest.raises(ParcelleError, match="Another command"):
            run(out, NEW)
        monkeypatch.setenv("PARCELLE_HOME", str(tmp_path_factory.mktemp("other")))
        run(out, NEW)
        put(first, {"report.html": b"late"})
    assert shown(out) == NEW | MINE


NAMES = st.sets(st.sampled_from([f"{folder}{name}" for folder in ("", "t/", "t/u/") for name in "abc"]))


@given(runs=st.lists(NAMES, min_size=1, max_size=4), shared=st.booleans())
def test_after_any_runs_the_folder_holds_the_last_and_all_the_users_files(tmp_path_factory, runs, shared):
    out, mine = tmp_path_factory.mktemp("any") / "out", {}
    for at, names in enumerate(runs):
        files = dict.fromkeys(names, bytes([at]))
        run(out, files, shared=shared)
        assert shown(out) == files | mine
        mine[f"t/mine{at}"] = b"mine"
        put(out, mine)


def killed_at(call, work):
    """Whether a copy of this process was killed before its `call`th call to storage."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == signal.SIGKILL
    calls = count()

    def watch(frame, event, _):
        if frame.f_code.co_name in ("resolve", "is_symlink") and next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.settrace(watch)
        work()
    finally:
        os._exit(0)


@pytest.mark.parametrize("first", [True, False])
def test_a_kill_at_any_step_never_mixes_old_and_new_and_the_same_run_then_finishes(out, first):
    swapped = Path.cwd() != out
    for call in count(0, 3):
        for each in out.iterdir():
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        old, mine = ({}, {}) if first else (OLD, MINE)
        if not first:
            run(out, OLD)
            put(out, MINE)
        if not killed_at(call, lambda: run(out, NEW, overwrite=not first)):
            break
        found = shown(out)
        assert mine.items() <= found.items() and not {b"old", b"new"} <= set(found.values())
        assert found in (old | mine, NEW | mine) or not swapped
        run(out, NEW, overwrite=not first or found == NEW)
        assert shown(out) == NEW | mine and not list(out.parent.rglob("*.partial"))
    assert call > 20 and shown(out) == NEW | mine


def test_a_shared_output_joins_a_folder_without_moving_it(tmp_path):
    put(tmp_path, MINE)
    before = tmp_path.stat().st_ino
    for files in (OLD, NEW):
        run(tmp_path, files, "inspect", shared=True)
    assert shown(tmp_path) == NEW | MINE and tmp_path.stat().st_ino == before


def test_what_a_killed_write_left_does_not_make_a_folder_taken(tmp_path):
    folder = Location.of(tmp_path)
    (folder / "marker").partial().write(b"")
    folder.require_empty()
    put(folder, {"mine.partial": b"mine"})
    with pytest.raises(ParcelleError, match="already exists"):
        folder.require_empty()
