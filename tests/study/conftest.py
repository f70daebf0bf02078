from functools import partial

import pytest

from parcelle.people.duplicates import overrule


@pytest.fixture
def same_person(tmp_path, monkeypatch):
    """Declares two IDs to be one person, for this test alone."""
    monkeypatch.setenv("PARCELLE_HOME", str(tmp_path / "home"))
    return partial(overrule, same=True)
