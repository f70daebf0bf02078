"""Graph foundation models for brain connectomes. Every command is a function here: see the manual."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Imported on first use: torch and pandas would cost `parcelle --help` seconds.
_PUBLIC = {
    "Corpus": "corpus.store",
    "Model": "model",
    "ParcelleError": "core.errors",
    "load": "tracking.models",
    "to_pyg": "pyg",
    "list_atlases": "workflows.atlases",
    **dict.fromkeys(("list_models", "show_model", "promote_model", "export_model"), "workflows.models"),
    **{
        name: f"workflows.{name}"
        for name in ("demo", "fetch", "ingest", "inspect", "synth", "pretrain", "embed", "restore")
    },
    **{name: f"workflows.{name}" for name in ("finetune", "predict", "evaluate", "calibrate", "deviations")},
    **{name: f"workflows.{name}" for name in ("analyze", "generate", "sweep", "benchmark", "doctor")},
}
__all__ = list(_PUBLIC)

if TYPE_CHECKING:
    from parcelle.core.errors import ParcelleError as ParcelleError
    from parcelle.corpus.store import Corpus as Corpus
    from parcelle.model import Model as Model
    from parcelle.pyg import to_pyg as to_pyg
    from parcelle.tracking.models import load as load
    from parcelle.workflows.analyze import analyze as analyze
    from parcelle.workflows.atlases import list_atlases as list_atlases
    from parcelle.workflows.benchmark import benchmark as benchmark
    from parcelle.workflows.calibrate import calibrate as calibrate
    from parcelle.workflows.demo import demo as demo
    from parcelle.workflows.deviations import deviations as deviations
    from parcelle.workflows.doctor import doctor as doctor
    from parcelle.workflows.embed import embed as embed
    from parcelle.workflows.evaluate import evaluate as evaluate
    from parcelle.workflows.fetch import fetch as fetch
    from parcelle.workflows.finetune import finetune as finetune
    from parcelle.workflows.generate import generate as generate
    from parcelle.workflows.ingest import ingest as ingest
    from parcelle.workflows.inspect import inspect as inspect
    from parcelle.workflows.models import export_model as export_model
    from parcelle.workflows.models import list_models as list_models
    from parcelle.workflows.models import promote_model as promote_model
    from parcelle.workflows.models import show_model as show_model
    from parcelle.workflows.predict import predict as predict
    from parcelle.workflows.pretrain import pretrain as pretrain
    from parcelle.workflows.restore import restore as restore
    from parcelle.workflows.sweep import sweep as sweep
    from parcelle.workflows.synth import synth as synth


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'parcelle' has no attribute {name!r}")
    return getattr(import_module(f"parcelle.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
