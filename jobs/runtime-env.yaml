# For a cluster whose nodes have parcelle's dependencies. The job brings parcelle itself.
excludes: [tests, docs, benchmarks, deploy]
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
  # PARCELLE_HOME: /shared/parcelle_runs
  # MLFLOW_TRACKING_URI: https://mlflow.example.org
