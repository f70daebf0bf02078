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
_SHARED_MODELS = "mlflow-artifacts"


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
        except Exception as error:
            from_s3 = type(error).__module__.startswith("boto")  # It is slow to import, and seldom used.
            if not (
                from_s3 or isinstance(error, MlflowException | SQLAlchemyError | sqlite3.Error | OSError)
            ):
                raise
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


def place_for_models(storage: str | None) -> str | None:
    """Where a new experiment keeps its models. A server has its own place; a database needs one that outlasts us."""
    if tracking_uri().startswith(("http", "databricks")):
        return None
    if tracking_uri() == database_uri():
        return artifacts_uri()
    if not (place := _shared_place(storage)):
        raise TrackingError(
            f"{shown_uri()} is a database, which lists models but has no place for their files.",
            "Pretrain with cluster.storage set to a shared folder or a plain s3:// URI, or use an MLflow server.",
        )
    if not place.is_local:
        return place.uri
    Path(place.uri).mkdir(0o770, parents=True, exist_ok=True)  # Models are patient data.
    return Path(place.uri).as_uri()


def is_stranded(location: str) -> bool:
    """Whether an experiment keeps its models in a client's home, apart from its database."""
    in_a_home = location.startswith("file:") and location.endswith("/artifacts")
    with_database = (folder := _database_folder()) and location == (folder / "artifacts").as_uri()
    served = tracking_uri().startswith(("http", "databricks"))
    return in_a_home and not with_database and not served


def _shared_place(storage: str | None) -> Location | None:
    # MLflow would drop a URI's options, such as its endpoint, and send the models to another store.
    if storage and "?" not in storage:
        return Location.of(storage) / _SHARED_MODELS
    return Location.of(folder / _SHARED_MODELS) if (folder := _database_folder()) else None


def _database_folder() -> Path | None:
    """The folder of the tracking database, if that is a SQLite file."""
    from sqlalchemy import make_url

    file = make_url(tracking_uri()).database if tracking_uri().startswith("sqlite") else None
    return Path(file).resolve().parent if file else None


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
