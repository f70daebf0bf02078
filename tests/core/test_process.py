import subprocess
import sys

HOST = """
import ctypes, gc, logging, os, signal, sys, warnings
# Some of these set variables of their own on import.
import mlflow.pyfunc, mlflow.store.tracking.sqlalchemy_store, optuna, ray.tune, sklearn, torch, torch._dynamo

def settings():
    loggers = ("", "parcelle", "mlflow", "optuna", "urllib3.connectionpool")
    return {
        **os.environ,
        **{f"logger {name}": logging.getLogger(name).level for name in loggers},
        "filters": [each for each in warnings.filters if "input example" in str(each)],
        "gc": (gc.get_threshold(), gc.get_freeze_count()),
        "signals": (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)),
        "torch": (torch.get_num_threads(), torch.backends.mkldnn.matmul.fp32_precision, torch.initial_seed()),
    }

looked_up = []
sys.addaudithook(lambda event, what: event == "ctypes.dlsym" and looked_up.append(what[1]))
before = settings()

import parcelle
from parcelle.cluster.tuning import importance
from parcelle.cluster.search_space import SearchConfig
from parcelle.workflows.pretrain import pretrain

trained = pretrain("default", sys.argv[1], "guest", ["cluster.engine=torch", "train.epochs=1"])
parcelle.load(trained.uri)
assert importance(SearchConfig(space={"seed": [0, 1]}), [({"seed": n % 2}, n % 2 + n / 9) for n in range(6)])
after = settings()
changed = [name for name in before | after if before.get(name) != after.get(name)]
assert not changed, changed
assert "mallopt" not in looked_up

from parcelle.core.process import keep_freed_memory
keep_freed_memory()
assert ("mallopt" in looked_up) == (sys.platform == "linux")
"""


def test_a_program_that_imports_us_keeps_its_settings(cohort, monkeypatch):
    monkeypatch.delenv("MLFLOW_MODEL_CATALOG_URI")  # So that one of ours would show if it stayed.
    done = subprocess.run([sys.executable, "-c", HOST, cohort], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
