# docker build --target cpu --tag epipole:0.1.0-cpu .
# docker build --target cuda --tag epipole:0.1.0-cuda .
# All that a build does is in `./run install`, which needs no Docker.

FROM mambaorg/micromamba:2.3.3 AS source
USER root
COPY . /src

FROM source AS build-cpu
RUN --mount=type=cache,target=/root/.cache /src/run install /opt/epipole

FROM source AS build-cuda
RUN --mount=type=cache,target=/root/.cache EPIPOLE_CUDA=1 /src/run install /opt/epipole

FROM debian:bookworm-slim AS runtime
ENV PATH=/opt/epipole/bin:$PATH \
    EPIPOLE_SERVE_LISTEN=[::]:50051 \
    EPIPOLE_SERVE_ADMIN=[::]:9090 \
    SSL_CERT_FILE=/opt/epipole/share/epipole/cacert.pem
USER 65532:65532
EXPOSE 50051 9090
ENTRYPOINT ["epipole"]
CMD ["serve"]

FROM runtime AS cuda
# The container runtime brings the driver, and only the GPUs that were asked for. `video`
# adds NVDEC's library, and `utility` NVML.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=build-cuda /opt/epipole /opt/epipole

FROM runtime AS cpu
COPY --from=build-cpu /opt/epipole /opt/epipole
