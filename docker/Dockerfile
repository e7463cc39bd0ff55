# One image for the client, the scheduler and the workers. Build it from the project's root:
#   docker build -f docker/Dockerfile -t streamcluster .
# BASE may be any image that has useradd, and python (3.14 or later) with venv.
ARG BASE=python:3.14-slim

FROM $BASE AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY streamcluster streamcluster
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ".[s3]"

FROM $BASE
COPY --from=build /opt/venv /opt/venv
RUN useradd --uid 10001 --no-create-home streamcluster && install -d -o 10001 /data
# All caches go to /tmp, so the root file system can be read-only.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
USER 10001
WORKDIR /data
CMD ["streamcluster", "--help"]
