"""What each framework's adapter adds to an import and to a tool call: ours against upstream's.

Both interpreters need the frameworks' SDKs. The tool is a `HookToolset` method that answers at once, called
as the SDK calls it but with no model. Logging is on, and goes to a file. A secret is registered, as in
any task that has read a connection.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

OURS, UPSTREAM = "airflow_triage.provider", "airflow.providers.common.ai"
CALLS = 100
# Each of our modules, and what its user has imported anyway.
IMPORTS = {
    "tools.anthropic": "anthropic",
    "tools.openai_agents": "agents",
    "durable.openai_agents": "agents",
    "tools.strands": "strands",
    "durable.strands": "strands",
    "tools.adk": "google.adk.agents.llm_agent",
    "tools.tracing": "airflow.sdk",
    "hooks.langchain": "airflow.sdk",
    "toolsets.langchain_bridge": "airflow.sdk",
}


def main() -> None:
    from tabulate import tabulate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream-python", required=True)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    sides = {OURS: sys.executable, UPSTREAM: args.upstream_python}
    runs = {package: [] for package in sides}
    with tempfile.TemporaryDirectory() as home:
        for _ in range(args.rounds):
            for package, python in sides.items():
                runs[package].append(run_probe(python, package, Path(home)))
    best = [(row, *(min(run[row] for run in runs[side]) for side in sides)) for row in runs[OURS][0]]
    rows = [(*row, row[2] / row[1]) for row in best]
    print(tabulate(rows, ["CPU ms", "ours", "upstream", "times faster"], "github", floatfmt=".2f"))


def run_probe(python: str, package: str, home: Path) -> dict[str, float]:
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    env |= {"AIRFLOW_HOME": str(home), "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
    results = home / "results"
    results.write_text("")
    with (home / "log").open("w") as log:
        subprocess.run([python, "-P", __file__, "probe", package, results], env=env, stdout=log, check=True)
    return dict(map(json.loads, results.read_text().splitlines()))


def probe(package: str, results: str) -> None:
    def report(row: str, started: float, count: int = 1) -> None:
        with open(results, "a") as file:
            print(json.dumps([row, (time.process_time() - started) * 1000 / count]), file=file)

    # A task starts as a fork of a process that has loaded the task runner.
    import_module("airflow.sdk.execution_time.task_runner")
    for module, sdk in IMPORTS.items():
        if not os.fork():
            import_module(sdk)
            started = time.process_time()
            import_module(f"{package}.{module}")
            report(f"import {module}", started)
            if module == "tools.anthropic":
                # A toolset needs pydantic-ai on both sides, so the import alone flatters ours.
                import_module(f"{package}.{module}").AirflowTools(depot(package))
                report("the same, and adapting a HookToolset", started)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(f"{package}.{module} could not be imported")

    async def repeat(call, count):
        for _ in range(count):
            assert "12 vans" in str(await call())

    for name, (call, is_async) in callers(package).items():
        for count in (5, CALLS):
            started = time.process_time()
            if is_async:
                asyncio.run(repeat(call, count))
            else:
                assert all("12 vans" in str(call()) for _ in range(count))
        report(f"call through {name}", started, CALLS)


def depot(package: str) -> object:
    from airflow.sdk import BaseHook

    class Depot(BaseHook):
        def count(self, what: str) -> list:
            """Count things."""
            return [{"row": row, "found": f"12 {what}"} for row in range(20)]

    return import_module(f"{package}.toolsets.hook").HookToolset(Depot(), allowed_methods=["count"])


def callers(package: str) -> dict:
    from agents import Usage
    from airflow.sdk.log import mask_secret

    mask_secret("a-connection's-password")

    def adapted(module, name="AirflowTools"):
        return getattr(import_module(f"{package}.{module}"), name)(toolset)

    toolset, arguments = depot(package), {"what": "vans"}
    (anthropic,), (anthropic_async,) = (
        adapted("tools.anthropic", name).tools for name in ("AirflowTools", "AsyncAirflowTools")
    )
    (openai,), (strands,) = adapted("tools.openai_agents"), adapted("tools.strands").tools
    (adk,) = asyncio.run(adapted("tools.adk").get_tools())
    (langchain,) = adapted("toolsets.langchain_bridge", "airflow_toolset_to_langchain_tools")
    run = SimpleNamespace(usage=Usage(requests=1), invocation_id="1", session=SimpleNamespace(events=[]))
    state = {"agent": toolset.__class__, "event_loop_cycle_id": 1}

    async def through_strands():
        return [event async for event in strands.stream({"toolUseId": "1", "input": arguments}, state)]

    return {
        "Anthropic": (lambda: anthropic.call(arguments), False),
        "Anthropic, async": (lambda: anthropic_async.call(arguments), True),
        "OpenAI Agents": (lambda: openai.on_invoke_tool(run, json.dumps(arguments)), True),
        "Strands": (through_strands, True),
        "ADK": (lambda: adk.run_async(args=arguments, tool_context=run), True),
        "LangChain": (lambda: langchain.invoke(arguments), False),
    }


if sys.argv[1:2] == ["probe"]:
    probe(*sys.argv[2:])
else:
    main()
