# One image for MLflow, Prefect and the worker, so that servers and clients have the same versions.
FROM python:3.11-slim-bookworm

# Java is for METEOR, and curl for the health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl default-jre-headless \
    && rm -rf /var/lib/apt/lists/*

# MLflow needs psycopg2 for PostgreSQL. Prefect brings its own driver.
RUN --mount=target=/source,rw --mount=type=cache,target=/root/.cache/pip \
    pip install --constraint /source/constraints.txt /source "psycopg2-binary>=2.9,<3"

RUN useradd --create-home glve
USER glve
WORKDIR /home/glve
