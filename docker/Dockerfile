# From the repository root: docker build -f docker/Dockerfile -t lamella .
# compose.cuda.yaml has the build arguments for the CUDA image.

# The builder's glibc must be no newer than that of the base.
ARG BUILDER=rust:1.100-slim-bookworm
ARG BASE=debian:bookworm-slim

FROM node:26-bookworm-slim AS node

FROM ${BUILDER} AS build
ARG RUNTIME=cpu
COPY --from=node /usr/local /usr/local
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/src/target \
    scripts/setup "--${RUNTIME}" \
    && mkdir /opt/lamella \
    && tar -xzf "$(scripts/package)" --strip-components 1 -C /opt/lamella

# An example third-party viewer, served from a different origin.
FROM ${BASE} AS viewer
RUN apt-get -qq update && apt-get -qq install --no-install-recommends busybox && rm -r /var/lib/apt/lists
COPY examples/overlay.html /www/index.html
COPY --from=build /src/.native/share/lamella/vendor/openseadragon.min.js /www/
USER 65534
EXPOSE 8000
CMD ["busybox", "httpd", "-f", "-p", "8000", "-h", "/www"]

FROM ${BASE}
ARG RUNTIME=cpu
COPY --from=build /opt/lamella /opt/lamella
COPY docker/entrypoint docker/healthcheck /opt/lamella/bin/
RUN useradd --uid 10001 --no-create-home lamella \
    && install -d -o lamella -m 700 /data \
    && mkdir /slides
USER 10001
ENV PATH=/opt/lamella/bin:$PATH \
    LAMELLA_SLIDES=/slides \
    LAMELLA_DATA=/data \
    LAMELLA_CACHE=/data \
    LAMELLA_LISTEN=0.0.0.0:8080 \
    LAMELLA_DEVICE=${RUNTIME}
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=15s --start-period=60s CMD ["healthcheck"]
ENTRYPOINT ["entrypoint"]
CMD ["serve"]
