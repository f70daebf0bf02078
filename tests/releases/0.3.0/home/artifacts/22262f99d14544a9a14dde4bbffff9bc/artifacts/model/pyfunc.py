"""What `mlflow.pyfunc.load_model` runs. MLflow stores this file with each model, so nothing is pickled.

Stored copies outlive releases, so what this file takes from parcelle must keep its name.
"""

from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

import parcelle
from parcelle.tracking.serving import accept_unequal_scans, answer


class Served(PythonModel):
    _skip_type_hint_validation = True  # MLflow reads hints as a schema, and none fits series of any length.

    def load_context(self, context: Any) -> None:
        self.model = parcelle.load(context.artifacts["bundle"])
        accept_unequal_scans()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]
        return answer(self.model, model_input, params or {})


set_model(Served())
