FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --package countersign \
    && install --strip target/release/countersign /countersign

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists
# A new volume takes the owner and mode of the folder that it is first mounted on, so `setup` needs no root.
RUN groupadd --system --gid 999 countersign \
    && useradd --system --uid 999 --gid 999 --home-dir /tmp countersign \
    && install --directory --owner 999 --group 999 --mode 700 \
        /certs /certs/gateway /certs/orchestrator /certs/guardian /certs/executor /certs/postgres /certs/nats /var/lib/nats
COPY --from=build /countersign /usr/local/bin/
USER 999:999
CMD ["countersign", "--help"]
