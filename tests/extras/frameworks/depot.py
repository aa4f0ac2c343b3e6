from datetime import date

from pydantic_ai import ModelRetry
from pydantic_ai.exceptions import ToolFailed

from airflow_triage.provider.toolsets import AirflowToolset

SECRET = 'tul1p/"é" & r0se'


class Depot(AirflowToolset):
    """One tool, which does as its argument says and notes each call."""

    id = "depot"

    def __init__(self):
        self.calls, self.is_down = [], True

    async def get_tools(self, ctx):
        return {"count": self.describe_tool(ctx, "count", self.count)}

    async def execute_tool(self, name, tool_args, *, ctx, tool):
        return await self.run_blocking(self.count, **tool_args)

    def count(self, what: str, config: int = 0):
        """Count things in the depot."""
        self.calls.append(what)
        if what == "typo":
            raise ModelRetry(f"No such thing at {SECRET}")
        if what == "lost":
            raise ToolFailed("Nothing found")
        if what == "remote" and self.is_down:
            raise ConnectionRefusedError(f"Refused for {SECRET}")
        answers = {
            "secret": {"password": SECRET, "since": date(2026, 10, 19)},
            "names": ["ada", "bob"],
            "emoji": "📦" * config,
        }
        return answers.get(what, f"{config} {what}")
