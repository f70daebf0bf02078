import io
import threading

import pandas as pd

from parcelle.corpus.shards import parse_parquet

TABLE = pd.DataFrame(
    {
        "subject": ["01", None, "Łódź"],
        "age": [7.5, None, 30],
        "visits": pd.array([1, None, 3], "Int64"),
        "site": pd.Categorical(["a", "b", "a"]),
        "patient": [True, None, False],
    },
    index=[4, 2, 9],
)


def test_parquet_is_parsed_as_pandas_reads_it():
    content = TABLE.to_parquet()
    pd.testing.assert_frame_equal(parse_parquet(content), pd.read_parquet(io.BytesIO(content)))


def test_no_other_thread_is_left_holding_the_bytes():
    """A thread of Arrow's that frees a Python object while Python exits aborts the process."""
    freed_by, content = [], TABLE.to_parquet()

    class Watched(bytes):
        def __del__(self):
            freed_by.append(threading.get_ident())

    for _ in range(300):
        parse_parquet(Watched(content))
    assert freed_by == [threading.get_ident()] * 300
