# From the repository's root: docker build --file deploy/Dockerfile --tag mfpipe .
FROM python:3.14-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY mfpipe mfpipe
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt ".[s3]"

FROM python:3.14-slim
# The user who owns the mounted data.
ARG UID=1000
RUN useradd --no-log-init --create-home --uid "$UID" mfpipe \
    && install --directory --owner mfpipe /data /keys /home/mfpipe/.prefect
COPY --from=build /opt/venv /opt/venv
WORKDIR /opt/mfpipe
COPY flows flows
COPY deploy/make-keys.sh deploy/prefect.yaml deploy/
ENV PATH=/opt/venv/bin:$PATH \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/mfpipe/ui \
    NUMBA_CACHE_DIR=/tmp/numba
USER $UID
CMD ["mfpipe", "--help"]
