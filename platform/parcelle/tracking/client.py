"""The connection to MLflow: a server if the user names one, and otherwise SQLite in PARCELLE_HOME."""

import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from parcelle.core.errors import ParcelleError
from parcelle.core.process import environment, only_errors
from parcelle.core.storage import Location, home
from parcelle.tracking.database import database_uri, prepare_database

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # By default MLflow tries a dead server for minutes, while training waits.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_IN_USE = threading.RLock()


class TrackingError(ParcelleError):
    """MLflow cannot be reached, or refuses."""


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or database_uri()


def shown_uri() -> str:
    """The tracking URI without any password."""
    return str(Location(tracking_uri()))


@contextmanager
def _our_settings() -> Iterator[None]:
    """They are the whole process's, so they hold for one thread at a time, and no longer than we use MLflow."""
    with _IN_USE, environment({name: os.environ.get(name, value) for name, value in _DEFAULTS.items()}):
        import mlflow  # noqa: F401  (It sets its logger's level on import.)

        with only_errors("mlflow", "alembic", "urllib3.connectionpool"), warnings.catch_warnings():
            yield


@contextmanager
def connect() -> Iterator[Any]:
    """An `MlflowClient`, whose failures become a `TrackingError`. MLflow's global state is left alone."""
    with _our_settings():
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            with FileLock(home() / "mlflow.lock"):  # Two first commands must not both create the tables.
                if tracking_uri() == database_uri():
                    prepare_database()
                client = MlflowClient(tracking_uri(), os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri())
            yield client
        except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
            reason = str(error).replace(tracking_uri(), shown_uri()).splitlines()[0][:300]
            raise TrackingError(f"MLflow at {shown_uri()} failed: {reason}") from error
