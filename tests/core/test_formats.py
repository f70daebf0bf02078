import pytest

from parcelle.core.errors import ParcelleError
from parcelle.core.formats import Format

NOTE = Format("note", [lambda old: [*old, "to 2"], lambda old: [*old, "to 3"]])


@pytest.mark.parametrize(("version", "applied"), [(1, ["to 2", "to 3"]), (2, ["to 3"]), (3, [])])
def test_each_later_migration_is_applied_in_order(version, applied):
    NOTE.require_readable(version, "folder")
    assert NOTE.migrate([], version) == applied


@pytest.mark.parametrize("version", [4, 0, "2", None])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(ParcelleError, match=f"folder has note format {version}, .* up to 3. Upgrade"):
        NOTE.require_readable(version, "folder")
