# rlgrid with its built-in trainer: the image for AWS Batch jobs, and a base for your own.
# From the repository's root:  docker build --platform linux/amd64 -f envs/Dockerfile -t rlgrid .
ARG BASE=python:3.11-slim
FROM ${BASE}

ARG EXTRAS=sb3,mujoco
COPY . /tmp/rlgrid
RUN python -m pip install --no-cache-dir -c /tmp/rlgrid/envs/constraints.txt "/tmp/rlgrid[${EXTRAS}]" \
    && rm -r /tmp/rlgrid

# A Batch job unpacks the study's code here, and keeps its run folder below it.
WORKDIR /study
