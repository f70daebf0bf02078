FROM python:3.11-slim-bookworm
RUN pip install --no-cache-dir "mlflow[auth]==3.19.*" psycopg2-binary boto3
RUN useradd --create-home --uid 1000 mlflow
COPY serve.sh /usr/local/bin/serve.sh
USER 1000
WORKDIR /home/mlflow
CMD ["bash", "/usr/local/bin/serve.sh"]
