import asyncio

import pytest
from agents import Agent, Runner
from agents.tool_context import ToolContext

from airflow_triage.provider.tools import ToolCallError
from airflow_triage.provider.tools.openai_agents import AirflowTools
from scripts.scripted_model import Call
from tests.extras.frameworks.drivers import openai_model


@pytest.mark.parametrize("arguments", ['{"what": "va', '["vans"]'])
def test_arguments_that_are_no_json_object_go_back_to_the_model(arguments, depot):
    (tool,) = AirflowTools(depot)
    ctx = ToolContext(None, tool_name="count", tool_call_id="1", tool_arguments=arguments)
    assert "one JSON object" in asyncio.run(tool.on_invoke_tool(ctx, arguments))
    assert depot.calls == []


def test_concurrent_runs_of_one_agent_each_have_their_own_retries(model, depot):
    agent = Agent("clerk", model=openai_model(model.url), tools=AirflowTools(depot))

    async def both():
        return await asyncio.gather(*(Runner.run(agent, "Count") for _ in range(2)), return_exceptions=True)

    model.play(*[Call("count", what="typo")] * 9)
    assert [isinstance(outcome, ToolCallError) for outcome in asyncio.run(both())] == [True, True]
    assert len(model.requests) == 4
