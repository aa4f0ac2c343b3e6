"""An Airflow tool as a LangChain tool."""

import json
from copy import deepcopy
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import StructuredTool, ToolException
from langgraph.config import get_stream_writer

from airflow_triage.provider.tools import AirflowTool
from airflow_triage.provider.tools._adapting import Origin, as_text, call, run_sync


def adapt(tool: AirflowTool) -> StructuredTool:
    async def invoke(**arguments: Any) -> Any:
        result = await call(tool, arguments, _origin())
        text = as_text(result.content)
        if result.is_error:
            raise ToolException(text)
        # LangChain would take a list for the blocks of a message.
        return text if isinstance(result.content, str) or text.startswith("[") else json.loads(text)

    return _Tool(
        name=tool.name,
        description=tool.description,
        args_schema=deepcopy(tool.parameters),
        func=lambda **arguments: run_sync(invoke(**arguments)),
        coroutine=invoke,
        handle_tool_error=True,
    )


class _Tool(StructuredTool):
    """Its base takes arguments named `config` and `run_manager` for itself, and a tool may have those."""

    def _run(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        return self.func(**arguments)  # type: ignore[misc]

    async def _arun(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        return await self.coroutine(**arguments)  # type: ignore[misc]


def _origin() -> Origin:
    step = ensure_config()["metadata"].get("langgraph_step")
    # A graph's run has no id that a tool can see, but it has a stream writer of its own.
    return Origin("langchain", None if step is None else get_stream_writer(), step)
