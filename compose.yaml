# Countersign as separate services. docs/cluster.md is the manual.
#
# The cluster tests start their processes from this file, so it keeps to forms that they read: commands as lists,
# variables as maps, mounts as short strings, and addresses as host:port.
name: countersign

# Every container but Jaeger's and `migrate` runs as 999, which is also the Postgres image's own user, so each can read
# what `setup` writes. Keys are kept apart by volume: a container mounts only its own. `nocopy` stops Docker from giving
# a volume that is still empty the owner of some other image's folder.
x-container: &container
  user: "999:999"
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-countersign: &countersign
  <<: *container
  # `setup` builds it.
  image: countersign:local
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]

x-checks: &checks
  interval: 5s
  timeout: 6s
  start_period: 60s

x-service: &service
  <<: *countersign
  working_dir: /etc/countersign
  # Keep it above executor.shutdown_grace, or a stop cuts off calls in flight.
  stop_grace_period: 45s
  healthcheck:
    <<: *checks
    test: [CMD, countersign, ready, "http://127.0.0.1:7472/readyz"]

x-settings: &settings
  COUNTERSIGN_CLUSTER_LISTEN: 0.0.0.0:7471
  COUNTERSIGN_CLUSTER_TLS: /secrets
  COUNTERSIGN_CLUSTER_EXECUTOR: executor:7471
  COUNTERSIGN_CLUSTER_GUARDIAN: guardian:7471
  COUNTERSIGN_CLUSTER_ORCHESTRATOR: orchestrator:7471
  COUNTERSIGN_TELEMETRY_LISTEN: 0.0.0.0:7472
  COUNTERSIGN_TELEMETRY_OTLP_ENDPOINT: http://jaeger:4318

x-store: &store
  PGPASSFILE: /secrets/pgpass
  PGSSLMODE: verify-full
  PGSSLROOTCERT: /secrets/ca.pem

x-bus: &bus
  COUNTERSIGN_BUS_URL: tls://nats:4222
  COUNTERSIGN_BUS_PASSWORD_FILE: /secrets/nats-password
  COUNTERSIGN_BUS_TLS: /secrets

x-config: &config ./deploy/config:/etc/countersign:ro,z
x-after-setup: &after-setup
  setup: { condition: service_completed_successfully }
x-healthy: &healthy { condition: service_healthy }

services:
  setup:
    <<: *countersign
    build: { context: ., dockerfile: deploy/Dockerfile }
    restart: "no"
    network_mode: none
    command: [sh, /setup.sh, /certs]
    volumes:
      - ./deploy/setup.sh:/setup.sh:ro,z
      - authority:/certs
      - gateway:/certs/gateway
      - orchestrator:/certs/orchestrator
      - guardian:/certs/guardian
      - executor:/certs/executor
      - postgres:/certs/postgres
      - nats:/certs/nats
      # Mounted only so that it takes its owner from our image. The NATS image has no such folder.
      - nats-data:/var/lib/nats

  gateway:
    <<: *service
    command: [countersign, serve, gateway]
    ports: ["127.0.0.1:7470:7470"]
    environment:
      <<: [*settings, *store]
      COUNTERSIGN_GATEWAY_LISTEN: 0.0.0.0:7470
      COUNTERSIGN_STORE_URL: postgres://gateway@postgres:5432/countersign
    env_file: [{ path: deploy/gateway.env, required: false }]
    volumes: [*config, "gateway:/secrets:ro,nocopy"]
    depends_on: { <<: *after-setup, postgres: *healthy, executor: *healthy }

  orchestrator:
    <<: *service
    command: [countersign, serve, orchestrator]
    environment:
      <<: [*settings, *store, *bus]
      COUNTERSIGN_STORE_URL: postgres://orchestrator@postgres:5432/countersign
      COUNTERSIGN_BUS_USER: orchestrator
    volumes: [*config, "orchestrator:/secrets:ro,nocopy"]
    depends_on: { <<: *after-setup, postgres: *healthy, nats: *healthy }

  guardian:
    <<: *service
    command: [countersign, serve, guardian]
    environment:
      <<: *settings
      # The folder of the evidence key.
      COUNTERSIGN_STORE_DATA: /secrets
    volumes: [*config, "guardian:/secrets:ro,nocopy"]
    depends_on: *after-setup

  executor:
    <<: *service
    command: [countersign, serve, executor]
    deploy: { replicas: 2 }
    environment:
      <<: [*settings, *store, *bus]
      COUNTERSIGN_STORE_URL: postgres://executor@postgres:5432/countersign
      COUNTERSIGN_BUS_USER: executor
    env_file: [{ path: deploy/executor.env, required: false }]
    volumes: [*config, "executor:/secrets:ro,nocopy"]
    depends_on:
      <<: *after-setup
      postgres: *healthy
      nats: *healthy
      guardian: *healthy
      orchestrator: { condition: service_started }

  postgres:
    <<: *container
    image: pgvector/pgvector:pg17
    command:
      - postgres
      - --max_connections=200
      - --ssl=on
      - --ssl_cert_file=/secrets/cert.pem
      - --ssl_key_file=/secrets/key.pem
    environment:
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    shm_size: 256m
    stop_grace_period: 60s
    volumes:
      - postgres:/secrets:ro,nocopy
      # At its first start the image runs roles.sql from here, and passes over the other files.
      - postgres:/docker-entrypoint-initdb.d:ro,nocopy
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      <<: *checks
      # Over TCP, which the image opens only once roles.sql has run.
      test: [CMD, pg_isready, --dbname, "postgres://postgres@127.0.0.1:5432"]
    depends_on: *after-setup

  nats:
    <<: *container
    image: nats:2.12-alpine
    command: [nats-server, --config, /nats.conf]
    read_only: true
    volumes:
      - ./deploy/nats.conf:/nats.conf:ro,z
      - nats:/secrets:ro,nocopy
      - nats-data:/var/lib/nats:nocopy
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]
    depends_on: *after-setup

  jaeger:
    <<: *container
    image: jaegertracing/jaeger:2.14.1
    user: "10001"
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *checks
      test: [CMD, wget, -qO/dev/null, "http://127.0.0.1:16686/"]

  # Moves a data folder in: docker compose run --rm --volume "$PWD/.countersign:/data" migrate
  migrate:
    <<: *countersign
    profiles: [migrate]
    restart: "no"
    # The folder is closed to all but its owner on the host.
    user: "0:0"
    cap_add: [DAC_OVERRIDE]
    # The move needs an empty database, so the key that `cp` overwrites has sealed nothing.
    command: [sh, -c, "countersign migrate --data /data && cp /data/evidence.key /guardian/evidence.key"]
    environment:
      <<: *store
      COUNTERSIGN_STORE_URL: postgres://postgres@postgres:5432/countersign
    volumes: ["postgres:/secrets:ro,nocopy", "guardian:/guardian:nocopy"]
    depends_on: { <<: *after-setup, postgres: *healthy }

volumes:
  authority:
  gateway:
  orchestrator:
  guardian:
  executor:
  postgres:
  nats:
  postgres-data:
  nats-data:
