"""A mirror of ABIDE on loopback, with two synthetic people."""

import io
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np

TABLE = (
    ",SUB_ID,SITE_ID,FILE_ID,DX_GROUP,qc_rater_1,qc_anat_rater_2,qc_func_rater_2,qc_anat_rater_3,qc_func_rater_3\n"
    "0,50001,A,A_0050001,1,OK,OK,OK,OK,OK\n1,50002,A,no_filename,1,OK,OK,OK,OK,OK\n"
    "2,50003,B,B_0050003,2,OK,OK,maybe,OK,OK\n3,50004,B,B_0050004,2,fail,OK,OK,OK,OK\n"
)
SERIES = {
    name: np.random.default_rng(seed).normal(size=(30, 200))
    for seed, name in enumerate(["A_0050001", "B_0050003"])
}


@contextmanager
def abide_mirror():
    """Gives its `url` and the `requests` so far. A file with `break_at` in its name is cut short."""
    files = {"/Phenotypic_V1_0b_preprocessed1.csv": TABLE.encode()}
    for name, series in SERIES.items():
        header = "\t".join(f"#{number + 1}" for number in range(200))
        np.savetxt(text := io.BytesIO(), series, delimiter="\t", header=header, comments="")
        files[f"/Outputs/cpac/filt_noglobal/rois_cc200/{name}_rois_cc200.1D"] = text.getvalue()
    state = SimpleNamespace(requests=[], break_at=None)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, start = files[self.path], int(self.headers.get("Range", "bytes=0-")[6:-1])
            state.requests.append((self.path.rpartition("/")[2], start))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.end_headers()
            broken = state.break_at and state.break_at in self.path
            self.wfile.write(content[start : len(content) // 2 if broken else None])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()
