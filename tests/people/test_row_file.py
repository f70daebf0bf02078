import numpy as np

from parcelle.people.row_file import RowFile


def test_rows_on_disk_are_read_as_those_of_an_array(tmp_path):
    values = np.random.default_rng(0).integers(-127, 128, (11, 5), dtype=np.int8)
    with (tmp_path / "rows").open("w+b") as file:
        rows = RowFile(file)
        for part in np.split(values, [4]):
            rows.append(part)
        assert rows.shape == values.shape
        for wanted in (slice(3, 20), slice(None, None, 4), np.array([10, 0, 0, 4]), np.array([], int)):
            np.testing.assert_array_equal(rows[wanted], values[wanted])
