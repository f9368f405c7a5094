#!/usr/bin/env python3
"""Shows how time and storage grow with the size of a job. Usage: scale.py BINARY."""

import secrets
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import shapes
from peers import run as peers

Json = dict[str, Any]
ROUNDS = 3


def publish(nodes: list[Json]) -> None:
    """Publishes the flow `scale`, which runs `nodes` one after another."""
    nodes = [{"id": "start", "type": "RequestNode"}, *nodes]
    connections = [{"source": a["id"], "target": b["id"]} for a, b in pairwise(nodes)]
    shapes.publish("scale", {"nodes": nodes, "connections": connections})


def run(body: object) -> Any:
    ended = shapes.send("POST", "/v1/flows/scale/runs?wait=300", body)
    assert ended["status"] == "completed", ended
    return ended["output"]


def best_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    return min(times)


def counter(count: int) -> list[Json]:
    values = ["=0", *(f"=nodes.n{n} + 1" for n in range(count - 1))]
    return [{"id": f"n{n}", "type": "TransformNode", "data": {"value": value}} for n, value in enumerate(values)]


def time_items(name: str, node: Json, count: int) -> None:
    publish([{"id": "each", "type": "ForEachNode", "data": {"items": "=input", "body": {"nodes": [node]}}}])
    assert len(run(list(range(count)))["results"]) == count
    print(f"ForEach of {name:<11}{count:>7} items {best_ms(lambda: run(list(range(count)))):9.1f} ms")


def time_nodes(count: int) -> None:
    publishing = best_ms(lambda: publish(counter(count)))
    assert run({}) == count - 1
    print(f"chain of {count:>20} nodes {best_ms(lambda: run({})):9.1f} ms; saved and published in {publishing:.0f} ms")


def stored_bytes(binary: Path, body: object) -> int:
    """The size of a data folder, once closed, after a run of 100 nodes that each read `body`, or after none."""
    with peers.new_stack(shapes.GATEWAY_PORT) as stack:
        shapes.embedded(stack, binary)
        publish([node | {"data": {"value": "=size(input.text)"}} for node in counter(100)])
        if body:
            run(body)
        stack.stop()
        return sum(path.stat().st_size for path in (stack.data / "data").iterdir())


def main(binary: Path) -> None:
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    transform = {"id": "work", "type": "TransformNode", "data": {"value": "=item * 2"}}
    args = {"counter": "=item", "pad": ""}
    call = {"id": "work", "type": "AgenticAdapter", "data": {"mcp_capability": "tool", "args": args}}
    with peers.tool_server(), peers.new_stack(shapes.GATEWAY_PORT) as stack:
        shapes.embedded(stack, binary)
        for name, node in (("transforms", transform), ("tool calls", call)):
            for count in (1000, 10_000):
                time_items(name, node, count)
        for count in (500, 5000):
            time_nodes(count)
    growth = stored_bytes(binary, {"text": secrets.token_hex(500_000)}) - stored_bytes(binary, None)
    print(f"1 MB of input through 100 nodes stores {growth / 1e6:.2f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
