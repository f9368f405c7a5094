#!/usr/bin/env python3
"""Measures Countersign beside other engines. Usage: compare.py BINARY embedded|cluster [options of peers/run.py]."""

import subprocess
import sys
from pathlib import Path

import shapes
from peers import run as peers


def main(binary: str, shape: str, *options: str) -> int:
    peers.CACHE.mkdir(parents=True, exist_ok=True)
    with peers.new_stack(*shapes.PORTS) as stack:
        {"embedded": shapes.embedded, "cluster": shapes.cluster}[shape](stack, Path(binary).resolve())
        for flow in (shapes.HERE / "countersign" / "flows").iterdir():
            shapes.publish(flow.stem, flow.read_bytes())
        target = [
            f"--target=countersign-{shape}",
            f"--url-template={shapes.URL}/v1/flows/{{workload}}/runs?wait=30",
            f"--header=Authorization: Bearer {shapes.TOKEN}",
            "--result-path=output",
            *(f"--target-pid={pid}" for pid in stack.pids),
        ]
        return subprocess.call([sys.executable, peers.__file__, *target, *options])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
