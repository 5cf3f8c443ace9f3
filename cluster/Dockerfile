# From the repository's root: docker build -f cluster/Dockerfile -t ckgc .
FROM python:3.11-slim

# KubeRay's health probes call wget. Debian withdraws old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY ckgc ckgc
COPY tune_spaces tune_spaces
RUN pip install --no-cache-dir --constraint constraints.txt . && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
