# From the repository's root: docker build -f deploy/Dockerfile -t pilot-dask .
FROM python:3.12-slim

# Add gmvae for the GM-VAE; its torch takes several GB.
ARG EXTRAS=cluster,s3
COPY pyproject.toml README.md LICENSE /source/
COPY pilot_dask /source/pilot_dask
COPY cli /source/cli
RUN pip install --no-cache-dir "/source[${EXTRAS}]" && useradd --create-home --uid 1000 pilot

# Writable by any user, since the container may run as the owner of the mounted files.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
USER 1000
WORKDIR /home/pilot
ENTRYPOINT ["pilot-dask"]
