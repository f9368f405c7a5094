#!/usr/bin/env python3
"""Shows how time and storage grow with the size of a job. Usage: scale.py BINARY."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent / "peers"))
import run as peers

Json = dict[str, Any]
Post = Callable[..., Json]
CONFIG = Path(__file__).parent / "countersign" / "countersign.toml"
ROUNDS = 5


@contextmanager
def server(data: str) -> Iterator[Post]:
    token = secrets.token_hex(24)
    command = [sys.argv[1], "up", "--config", str(CONFIG), "--data", data, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, env=os.environ | {"BENCH_TOKEN": token}, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        url = process.stdout.readline().split()[-1]

        def post(path: str, body: object, method: str = "POST") -> Json:
            headers = {"Authorization": f"Bearer {token}"}
            with urllib.request.urlopen(urllib.request.Request(url + path, json.dumps(body).encode(), headers, method=method)) as reply:
                return dict(json.load(reply))

        try:
            yield post
        finally:
            process.terminate()


def publish(post: Post, nodes: list[Json]) -> None:
    """Publishes the flow `scale`, which runs `nodes` one after another."""
    nodes = [{"id": "start", "type": "RequestNode"}, *nodes]
    connections = [{"source": a["id"], "target": b["id"]} for a, b in zip(nodes, nodes[1:], strict=False)]
    saved = post("/v1/flows/scale", {"nodes": nodes, "connections": connections}, "PUT")
    post("/v1/flows/scale/publish", {"version": saved["version"]})


def run(post: Post, body: object) -> Any:
    ended = post("/v1/flows/scale/runs?wait=300", body)
    assert ended["status"] == "completed", ended
    return ended["output"]


def best_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    return min(times)


def counter(count: int, first: str = "0") -> list[Json]:
    values = [f"={first}", *(f"=nodes.n{n} + 1" for n in range(count - 1))]
    return [{"id": f"n{n}", "type": "TransformNode", "data": {"value": value}} for n, value in enumerate(values)]


def time_items(post: Post, name: str, node: Json, count: int) -> None:
    publish(post, [{"id": "each", "type": "ForEachNode", "data": {"items": "=input", "body": {"nodes": [node]}}}])
    assert len(run(post, list(range(count)))["results"]) == count
    print(f"ForEach of {name:<11}{count:>7} items {best_ms(lambda: run(post, list(range(count)))):9.1f} ms")


def time_nodes(post: Post, count: int) -> None:
    publishing = best_ms(lambda: publish(post, counter(count)))
    assert run(post, {}) == count - 1
    print(f"chain of {count:>20} nodes {best_ms(lambda: run(post, {})):9.1f} ms; saved and published in {publishing:.0f} ms")


def stored_bytes(body: object) -> int:
    """The size of a data folder, once closed, after a run of 100 nodes that each read `body`, or after none."""
    with tempfile.TemporaryDirectory() as data:
        with server(data) as post:
            publish(post, [node | {"data": {"value": "=size(input.text)"}} for node in counter(100)])
            if body:
                run(post, body)
        return sum(path.stat().st_size for path in Path(data).iterdir())


def main() -> None:
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    transform = {"id": "work", "type": "TransformNode", "data": {"value": "=item * 2"}}
    args = {"counter": "=item", "pad": ""}
    call = {"id": "work", "type": "AgenticAdapter", "data": {"mcp_capability": "tool", "args": args}}
    with tempfile.TemporaryDirectory() as data, peers.tool_server(), server(data) as post:
        for name, node in (("transforms", transform), ("tool calls", call)):
            for count in (1000, 10_000, 100_000):
                time_items(post, name, node, count)
        for count in (500, 5000):
            time_nodes(post, count)
    growth = stored_bytes({"text": secrets.token_hex(500_000)}) - stored_bytes(None)
    print(f"1 MB of input through 100 nodes stores {growth / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
