# Build from the repository's root: docker build -f deploy/Dockerfile -t parcelle .
# torch's Linux wheel brings its own CUDA libraries, so the image needs only the host's driver.
FROM python:3.11-slim-bookworm

# KubeRay's health checks call wget, and DeepSpeed looks for a compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*
# The default build needs driver 580 or later. For an older one, set TORCH_INDEX to PyTorch's cu126 index.
ARG TORCH_INDEX
RUN pip install --no-cache-dir torch==2.13.0 ${TORCH_INDEX:+--index-url "$TORCH_INDEX"}

WORKDIR /opt/parcelle
COPY pyproject.toml README.md LICENSE ./
COPY platform platform
COPY configs configs
COPY jobs jobs
RUN pip install --no-cache-dir . "ray==2.61.*"

# The file stops Ray's head from querying cloud metadata addresses.
RUN useradd --create-home --uid 1000 parcelle && echo '{}' > /home/parcelle/ray_bootstrap_config.yaml
USER 1000
# GKE mounts the host's driver in /usr/local/nvidia.
ENV HOME=/home/parcelle \
    PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    MLFLOW_DISABLE_TELEMETRY=true
CMD ["parcelle", "--help"]
