# The image for helm/anfray. For NVIDIA GPUs, build with --build-arg EXTRAS=jobs,cuda12 (or cuda13).
FROM python:3.11-slim

# KubeRay's health probes may call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=jobs
RUN --mount=type=bind,target=/source,rw \
    sh /source/scripts/image-pins >/source/pins.txt && \
    pip install --no-cache-dir --constraint /source/pins.txt "/source[$EXTRAS]"

RUN useradd --uid 1000 --create-home anfray
USER 1000:1000
WORKDIR /home/anfray
ENV RAY_USAGE_STATS_ENABLED=0
CMD ["anfray", "--help"]
