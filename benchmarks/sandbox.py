"""The bubblewrap backend's times, and what a sandbox toolset costs a Dag file against upstream's.

Upstream has no backend that runs without an account or a server, so only the import is a ratio to it.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from tabulate import tabulate

from airflow_triage.provider.sandbox import BubblewrapSandboxBackend

IMPORT = """
import time
from airflow.sdk import DAG
began = time.perf_counter()
from {0}.sandbox import SbxSandboxBackend
from {0}.toolsets import SandboxToolset
SandboxToolset(SbxSandboxBackend(host_network_policy="deny-all"))
print(1000 * (time.perf_counter() - began))
"""


def median_ms(call: Callable[[], object], times: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - began)

    return statistics.median(once() for _ in range(times))


def import_ms(python: str, package: str) -> float:
    with tempfile.TemporaryDirectory() as home:
        command, env = [python, "-c", IMPORT.format(package)], os.environ | {"AIRFLOW_HOME": home}
        return min(float(subprocess.check_output(command, env=env).split()[-1]) for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream-python")
    args = parser.parse_args()
    backend, boxes = BubblewrapSandboxBackend(), []
    rows = {"start": median_ms(lambda: boxes.append(backend.create()), 21)}
    rows["destroy"] = median_ms(lambda: backend.destroy(boxes.pop()), 20)
    [box] = boxes

    def run(command: str) -> object:
        return backend.run_command(box, command, timeout=60, max_output_bytes=1000)

    rows["a command"] = median_ms(lambda: run("true"), 300)
    rows["the same with no sandbox"] = median_ms(lambda: subprocess.run(["sh", "-c", "true"]), 300)
    rows["write 50 kB"] = median_ms(lambda: backend.write_file(box, "small", bytes(50_000)), 50)
    rows["read 50 kB"] = median_ms(lambda: backend.read_file(box, "small", max_bytes=50_000), 50)
    run("head -c 100000000 /dev/zero >large")
    rows["export 100 MB"] = median_ms(
        lambda: backend.export_file(box, "large", io.BytesIO(), max_bytes=10**8), 3
    )
    backend.destroy(box)
    rows["import in a Dag file"] = import_ms(sys.executable, "airflow_triage.provider")
    if args.upstream_python:
        rows["upstream's import"] = import_ms(args.upstream_python, "airflow.providers.common.ai")
    print(tabulate(rows.items(), headers=["", "ms"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
