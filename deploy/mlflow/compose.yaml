# MLflow with PostgreSQL and an S3-compatible store. It refuses to start until each secret is set.
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, mlflow]
      interval: 3s
      retries: 20
    restart: unless-stopped

  mlflow:
    build: .
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      DATABASE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD:?}@postgres/mlflow
      ARTIFACTS_URI: ${ARTIFACTS_URI:?set it to s3://BUCKET/mlflow}
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
      AWS_ENDPOINT_URL: null  # Passed on if set: for a store other than Amazon's.
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_AUTH_ADMIN_PASSWORD:?set it to 13 characters or more}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_FLASK_SERVER_SECRET_KEY:?set it to random text}
      MLFLOW_SERVER_ALLOWED_HOSTS: null  # Passed on if set: the names under which a proxy serves it.
      MLFLOW_HOST: 0.0.0.0
    ports: ["127.0.0.1:5000:5000"]
    restart: unless-stopped

volumes:
  database:
