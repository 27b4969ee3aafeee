# One image for the web process, the worker and the clock. Build it from the repository's root:
#
#   docker build --file deploy/Dockerfile --tag soit:local .

FROM python:3.11.17-slim-trixie AS base

FROM base AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY deploy/requirements.txt deploy/
# Wheels only: building a package would fetch tools that no hash covers.
RUN python -m venv --without-pip /opt/soit \
    && python -m pip --python /opt/soit/bin/python install --require-hashes --only-binary :all: \
        --requirement deploy/requirements.txt
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY apps apps/
COPY soit_client soit_client/
COPY soit_site soit_site/
COPY static static/
COPY templates templates/
RUN python -m pip --python /opt/soit/bin/python install --no-index --no-deps --no-build-isolation .

FROM base
LABEL org.opencontainers.image.title="SOIT" org.opencontainers.image.licenses="Apache-2.0"
# SOIT uses none of these, and each would bring its advisories.
RUN python -m pip uninstall --yes pip setuptools wheel
# 999 is also PostgreSQL's user in its own image, so all of Compose's services can run as one user.
RUN groupadd --system --gid 999 soit \
    && useradd --system --uid 999 --gid 999 --home-dir /tmp --no-create-home --shell /usr/sbin/nologin soit
# A new volume takes the owner of the folder that it is mounted on. Compose's first step mounts each of
# these, so that no step has to run as root.
RUN install --directory --owner 999 --group 999 --mode 0700 /var/lib/soit /keys \
    /volumes/postgres /volumes/redis /volumes/local /volumes/proxy /volumes/s3 /volumes/vault /volumes/unseal
COPY --from=build /opt/soit /opt/soit
ENV PATH=/opt/soit/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
ENV SOIT_ENV=production SOIT_DATA_DIR=/var/lib/soit
USER 999:999
WORKDIR /var/lib/soit
EXPOSE 9200
ENTRYPOINT ["soit"]
CMD ["serve", "--host", "0.0.0.0", "--port", "9200"]
