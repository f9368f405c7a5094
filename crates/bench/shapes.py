"""Starts Countersign for a measurement, in either shape, with the benchmark's config and default settings."""

import json
import secrets
import urllib.request
from pathlib import Path
from typing import Any

from peers import run as peers

HERE = Path(__file__).resolve().parent
CONFIG = HERE / "countersign" / "countersign.toml"
TOKEN = secrets.token_hex(24)
GATEWAY_PORT, NATS_PORT = 7470, 7474
GRPC_PORTS = {"executor": 7471, "guardian": 7472, "orchestrator": 7473}
PORTS = (GATEWAY_PORT, NATS_PORT, *GRPC_PORTS.values())
URL = f"http://{peers.HOST}:{GATEWAY_PORT}"


def embedded(stack: peers.Stack, binary: Path) -> None:
    stack.spawn([binary, "up", "--config", CONFIG, "--data", stack.data / "data"], {"BENCH_TOKEN": TOKEN})
    stack.wait_for(lambda: peers.fetch(f"{URL}/readyz"))


def cluster(stack: peers.Stack, binary: Path) -> None:
    """One process a service, over mutual TLS, with NATS and the same Postgres and settings as the peers get."""
    certs = stack.data / "certs"
    peers.execute([binary, "certs", "init", certs])
    env = {
        "BENCH_TOKEN": TOKEN,
        "COUNTERSIGN_STORE_URL": peers.start_postgres(stack),
        "COUNTERSIGN_STORE_DATA": certs / "guardian",
        "COUNTERSIGN_BUS_URL": f"nats://{peers.HOST}:{NATS_PORT}",
        **{f"COUNTERSIGN_CLUSTER_{name.upper()}": f"{peers.HOST}:{port}" for name, port in GRPC_PORTS.items()},
    }
    stack.spawn([peers.program("nats-server"), "-a", peers.HOST, "-p", NATS_PORT, "-js", "-sd", stack.data / "nats"])
    stack.wait_for_port(NATS_PORT)
    for name, port in {**GRPC_PORTS, "gateway": GATEWAY_PORT}.items():
        command = [binary, "serve", name, "--config", CONFIG, "--listen", f"{peers.HOST}:{port}"]
        stack.spawn(command, env | {"COUNTERSIGN_CLUSTER_TLS": certs / name})
    stack.wait_for(lambda: peers.fetch(f"{URL}/readyz"))


def send(method: str, path: str, body: object) -> dict[str, Any]:
    """Sends bytes as they are, and anything else as JSON."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(URL + path, data, {"Authorization": f"Bearer {TOKEN}"}, method=method)
    with urllib.request.urlopen(request) as reply:
        return dict(json.load(reply))


def publish(flow_id: str, document: object) -> None:
    saved = send("PUT", f"/v1/flows/{flow_id}", document)
    send("POST", f"/v1/flows/{flow_id}/publish", {"version": saved["version"]})
