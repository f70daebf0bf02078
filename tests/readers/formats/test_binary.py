import gc
import sys
import threading

import numpy as np

from parcelle.readers.formats.files import read_file


def test_a_thread_that_reads_while_another_is_inside_a_header_spoils_nothing(tmp_path):
    """Python 3.11 fails a parse if a collection lets another thread parse meanwhile."""
    values, others = np.asfortranarray(np.arange(12.0).reshape(3, 4)), []
    np.save(tmp_path / "a.npy", values)
    np.savez_compressed(tmp_path / "a.npz", series=values)

    def interrupt(*_):
        if sys._getframe(1).f_code.co_name == "parse" and threading.current_thread() not in others:
            others.append(other := threading.Thread(target=read_file, args=[tmp_path / "a.npy"]))
            other.start()
            other.join(0.01)

    before = gc.get_threshold()
    gc.callbacks.append(interrupt)
    gc.set_threshold(3, 10**6, 10**6)
    try:
        found = read_file(tmp_path / "a.npy").values, read_file(tmp_path / "a.npz").values
    finally:
        gc.set_threshold(*before)
        gc.callbacks.remove(interrupt)
    for other in others:
        other.join()
    np.testing.assert_array_equal(found, [values, values])
