from airflow_triage.provider.operators.agent import AgentOperator


def agent(*toolsets, **arguments):
    return AgentOperator(task_id="work", prompt="Go", llm_conn_id="llm", toolsets=list(toolsets), **arguments)


def offered(model):
    """The names of the tools in the first request."""
    return {tool["function"]["name"] for tool in model.requests[0]["tools"]}
