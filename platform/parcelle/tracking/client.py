"""The connection to MLflow: a server if the user names one, and otherwise a SQLite file in PARCELLE_HOME.

That file is created atomically, and its paths are updated if the home has moved.
"""

import os
import sqlite3
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from parcelle.core.errors import ParcelleError
from parcelle.core.process import environment, only_errors
from parcelle.core.storage import Location, home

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
    """Set MLflow's environment variables for the block.

    They affect the whole process, so only one thread at a time may be inside.
    """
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


EXPERIMENT = "parcelle"
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def database_uri(folder: Path | None = None) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str((folder or home()) / "mlflow.db")).render_as_string()


def artifacts_uri() -> str:
    return (home() / "artifacts").as_uri()


def prepare_database() -> None:
    """Create the SQLite file, or update its paths. The caller must hold `mlflow.lock`."""
    file = home() / "mlflow.db"
    if file.exists():
        with closing(sqlite3.connect(file, timeout=30)) as database, database:
            if _is_complete(database):
                _update_artifact_paths(database)
                return
    from mlflow import MlflowClient

    stem = Location.of(home() / "mlflow")
    aside = Path(stem.partial().uri)
    try:
        MlflowClient(database_uri(aside))
        (aside / file.name).replace(file)
    finally:
        stem.remove_partial()


def _is_complete(database: sqlite3.Connection) -> bool:
    """MLflow adds its default experiment last, so a database without one has never held anything."""
    return all(
        database.execute(query).fetchone()
        for query in ("SELECT 1 FROM sqlite_master WHERE name = 'experiments'", "SELECT 1 FROM experiments")
    )


def _update_artifact_paths(database: sqlite3.Connection) -> None:
    """MLflow stores artifacts' places as absolute paths, which are wrong once the home has moved."""
    new = artifacts_uri()
    query = "SELECT artifact_location FROM experiments WHERE name LIKE ? AND artifact_location LIKE ?"
    for (old,) in set(database.execute(query, (f"{EXPERIMENT}%", "file:%/artifacts"))) - {(new,)}:
        for table, columns in _PATH_COLUMNS.items():
            for column in columns:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old, "new": new},
                )
