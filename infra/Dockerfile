# One image for every role: MLflow, Prefect, and Ray's head and workers. Build it from the
# project's root: docker build -f infra/Dockerfile -t bridgecore .
FROM python:3.11-slim-bookworm

# Open3D links against the libraries. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ git wget libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6 \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0

WORKDIR /opt/bridgecore
COPY pyproject.toml uv.lock README.md ./
COPY bridgecore bridgecore
COPY benchmarks benchmarks
RUN UV_PROJECT_ENVIRONMENT=/usr/local uv sync --locked --all-extras --no-dev --no-editable --no-cache --inexact

# Without this file in its home, a Ray head probes cloud metadata addresses.
RUN useradd --create-home --uid 1000 bridgecore \
    && echo '{}' > /home/bridgecore/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/bridgecore
ENV HOME=/home/bridgecore \
    AWS_EC2_METADATA_DISABLED=true \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ITERATIVE_DO_NOT_TRACK=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    RAY_AUTH_MODE=token \
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 \
    RAY_USAGE_STATS_ENABLED=0
CMD ["bridgecore", "--help"]
