"""The folder of results that `finetune` and `evaluate` write."""

import pandas as pd

from parcelle.core.storage import Location
from parcelle.evaluation.results import Results
from parcelle.report.diagnosis import diagnosis_page

METRICS = "metrics.json"
PREDICTIONS = "predictions.parquet"


def write_results(results: Results, location: Location) -> None:
    page, metrics = diagnosis_page(results), results.metrics()
    every = pd.concat(results.predictions(key).assign(method=name) for key, name in results.titles.items())
    (location / METRICS).write_json(metrics)
    (location / PREDICTIONS).write(results.predictions("model").to_parquet(index=False))
    (location / "all_predictions.parquet").write(every.to_parquet(index=False))
    page.file("folds", results.by_fold())
    page.save(location)
