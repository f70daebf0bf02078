# For a cluster that has only Ray. Each node downloads the dependencies once, which takes minutes.
excludes: [tests, docs, benchmarks, deploy]
pip: ["torch==2.13.0", "${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}"]
config:
  setup_timeout_seconds: 3600
env_vars:
  MLFLOW_DISABLE_TELEMETRY: "true"
  # PARCELLE_HOME: /shared/parcelle_runs
  # MLFLOW_TRACKING_URI: https://mlflow.example.org
