# From the repository's root:
#   docker build -f deploy/Dockerfile -t countersign:0.2.0 .
#   docker build -f deploy/Dockerfile -t countersign-runner:0.2.0 --target runner .

# Alpine's Rust links musl statically.
FROM rust:1.95-alpine AS build
RUN apk add --no-cache ca-certificates musl-dev
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --profile dist --locked --package countersign \
    && install -D target/dist/countersign /image/usr/local/bin/countersign
RUN install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && mkdir -p /state/countersign

# For scheduled jobs, which need a shell. Build on it to add their programs.
FROM alpine:3.22 AS runner
RUN apk add --no-cache tini && adduser -D -u 65532 countersign
COPY --from=build /image/usr/local/bin/countersign /usr/local/bin/countersign
USER 65532:65532
WORKDIR /home/countersign
ENTRYPOINT ["tini", "--", "countersign"]
CMD ["cron", "run", "--jobs", "/etc/countersign/jobs.toml"]

# The binary and the public certificate authorities, for brokers and gateways.
FROM scratch
COPY --from=build /image/ /
# A new volume takes its owner from this folder.
COPY --from=build --chown=65532:65532 /state/ /var/lib/
ENV PATH=/usr/local/bin COUNTERSIGN_HOME=/var/lib/countersign
USER 65532:65532
EXPOSE 7744
ENTRYPOINT ["countersign"]
CMD ["serve"]
