# docker build --build-arg EXTRA=cuda13 --tag opwire .
#
# EXTRA is cuda12, cuda13 or server (CPU only). BASE_IMAGE needs a shell, and Python 3.11 or later
# with venv. The CUDA libraries come from wheels, and the driver from the host.
ARG BASE_IMAGE=python:3.12-slim
ARG EXTRA=cuda12

FROM ${BASE_IMAGE} AS server
ENV OPWIRE_DEVICE=cpu

FROM ${BASE_IMAGE} AS cuda12
# Never `auto`: a replica that has lost its GPU must fail, not serve slowly.
ENV OPWIRE_DEVICE=cuda
# Where some clusters mount the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM cuda12 AS cuda13

FROM ${EXTRA} AS build
ARG EXTRA
# Kernels for these compute capabilities are compiled now, and for others at start-up.
ARG GPU_ARCHITECTURES="75 80 86 89 90"
COPY . /source
WORKDIR /source
RUN python3 -m venv /opt/opwire \
 && /opt/opwire/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRA},otel]" \
 && /opt/opwire/bin/pip uninstall --yes pip setuptools \
 && OPWIRE_CACHE_DIR=/opt/opwire/cache /opt/opwire/bin/python tools/precompile.py \
      "${OPWIRE_DEVICE}" --architectures "${GPU_ARCHITECTURES}" \
 && install tools/image_entrypoint.sh /opt/opwire/bin/entrypoint \
 && chmod -R a+rX /opt/opwire

FROM ${EXTRA}
COPY --from=build /opt/opwire /opt/opwire
# Beyond loopback, the server starts only with --tenants, --tls-client-ca or --allow-anonymous.
ENV PATH=/opt/opwire/bin:$PATH \
    OPWIRE_LISTEN=0.0.0.0:50051 \
    OPWIRE_HEALTH_LISTEN=0.0.0.0:50052
# For --local-socket. A new volume that is mounted here takes over the folder's owner.
RUN install -d -o 65532 -g 65532 /run/opwire
USER 65532:65532
EXPOSE 50051 50052
HEALTHCHECK --interval=15s --timeout=15s --start-period=5m \
  CMD ["sh", "-c", "opwire health 127.0.0.1:${OPWIRE_HEALTH_LISTEN##*:}"]
ENTRYPOINT ["entrypoint"]
