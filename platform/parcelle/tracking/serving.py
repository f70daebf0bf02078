"""A request to a model that MLflow has loaded or serves."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from parcelle.core.errors import ParcelleError
from parcelle.model import Model

_SCAN_COLUMNS = ("series", "matrix", "matrices", 0)


def answer(model: Model, request: Any, params: Mapping[str, Any]) -> Any:
    """`predict`'s table from a fine-tuned model, or when a `target` is named. Otherwise embeddings.

    The request is a list of scans, or a table or dict with `series` or `matrix`, and any `atlas`, `subject` and `site`.
    """
    from mlflow.exceptions import MlflowException

    try:
        found = _answer(model, _columns(request), params)
    except ParcelleError as error:
        raise MlflowException.invalid_parameter_value(str(error)) from None
    if _is_server() and isinstance(found, pd.DataFrame):
        return found.astype(object).where(found.notna(), None)  # JSON has no NaN.
    return found


def accept_unequal_scans() -> None:
    """Make `mlflow models serve` pass a request's `inputs` on unchanged. In any other process, do nothing.

    Without a schema, its parser stacks them into one array, which fails for scans of unequal length. A schema
    does not help: every kind refuses either a list of arrays in Python or the `dataframe_` requests.
    """
    if _is_server():
        from mlflow.pyfunc import scoring_server

        scoring_server.parse_tf_serving_input = _inputs


def _is_server() -> bool:
    return "mlflow.pyfunc.scoring_server.app" in sys.modules


def _inputs(body: Mapping[str, Any], schema: Any = None) -> Any:
    (given,) = body.values()
    # MLflow quotes the request in its error messages, and pandas abbreviates a Series.
    return pd.Series(given, dtype=object) if isinstance(given, list) else given


def _answer(model: Model, columns: dict[Any, Any], params: Mapping[str, Any]) -> Any:
    scans: Any = next((columns.pop(name) for name in _SCAN_COLUMNS if name in columns), None)
    atlases = set(np.ravel(columns.pop("atlas", params.get("atlas"))).tolist())
    if not np.iterable(scans) or len(atlases) != 1:
        raise ParcelleError("Give scans on one atlas, as a list or in a column named `series` or `matrix`.")
    # As a list, a request's text is never taken for the path of a corpus on this machine.
    scans = list(scans)
    atlas, target, tr = atlases.pop() or None, params.get("target") or None, params.get("tr") or None
    output = params.get("output") or ("predictions" if target or "target" in model.facts else "embeddings")
    if output not in ("predictions", "embeddings"):
        raise ParcelleError(f"The parameter `output` is predictions or embeddings, and not {output}.")
    if output == "embeddings":
        return model.embed(scans, atlas, tr)
    subjects = np.ravel(columns.pop("subject")).tolist() if "subject" in columns else None
    rows = {name: np.ravel(each) if np.ndim(each) else [each] * len(scans) for name, each in columns.items()}
    phenotypes = pd.DataFrame(rows) if rows else None
    site = params.get("site") or None
    return model.predict(
        scans, atlas, target=target, tr=tr, site=site, subjects=subjects, phenotypes=phenotypes
    )


def _columns(request: Any) -> dict[Any, Any]:
    if isinstance(request, Mapping | pd.DataFrame):
        return dict(request.items())
    if np.iterable(request) and all(isinstance(row, Mapping) for row in request):
        return dict(pd.DataFrame(list(request)).items())
    return {"series": request}
