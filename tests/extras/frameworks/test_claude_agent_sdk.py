import pytest
from claude_agent_sdk import ClaudeSDKClient, PermissionResultDeny

from airflow_triage.provider.tools import ToolCallError
from airflow_triage.provider.tools.claude_agent_sdk import AirflowTools
from scripts.scripted_model import Call
from tests.extras.frameworks.drivers import CLAUDE, QUESTION, claude_agent_sdk, in_claude_home


def count(what, **more):
    return Call("mcp__airflow__count", what=what, **more)


def test_a_prompt_reads_no_file_and_a_huge_result_is_cut_to_stay_inline(model, depot, tmp_path):
    (tmp_path / "notes.txt").write_text("only on the worker")
    model.play(count("emoji", config=300_000), "Done")
    claude_agent_sdk(model.url, depot, prompt=f"Read @{tmp_path}/notes.txt")()
    assert "only on the worker" not in model.sent
    assert 249_000 < model.tool_results[0].count("📦") < 250_000
    assert "Ask for less." in model.tool_results[0]


def test_a_client_stops_at_a_failure_and_reports_an_unfinished_run(model, depot):
    tools = AirflowTools(depot)

    async def converse(home):
        async with ClaudeSDKClient(tools.build_options(model=CLAUDE, cwd=home, max_turns=1)) as client:
            await client.query(QUESTION)
            with pytest.raises(ToolCallError):
                await tools.run(client.receive_response())
            assert (depot.calls, len(model.requests)) == (["remote"], 1)
            await client.query(QUESTION)
            with pytest.raises(RuntimeError, match="error_max_turns"):
                await tools.run(client.receive_response())

    model.play([count("remote"), count("vans")], count("vans"))
    in_claude_home(model.url, converse)


def test_a_permission_callback_decides_on_airflow_tools(model, depot):
    async def deny(*_):
        return PermissionResultDeny(message="Not today")

    model.play(count("vans"), "Done")
    claude_agent_sdk(model.url, depot, can_use_tool=deny)()
    assert depot.calls == []
    assert "Not today" in model.tool_results[0]


def test_options_keep_the_users_servers_and_hooks(depot):
    tools = AirflowTools(depot, server_name="depot")
    options = tools.build_options(
        mcp_servers={"wiki": {}}, hooks={"PostToolUse": ["own"]}, allowed_tools=["x"]
    )
    assert [*options.mcp_servers] == ["wiki", "depot"]
    assert options.hooks["PostToolUse"] == [*tools.hooks["PostToolUse"], "own"]
    assert options.allowed_tools == ["mcp__depot__count", "x"]
    with pytest.raises(ValueError, match="without the key 'depot'"):
        tools.build_options(mcp_servers={"depot": {}})
    with pytest.raises(ValueError, match="server_name"):
        AirflowTools(depot, server_name="my depot")
