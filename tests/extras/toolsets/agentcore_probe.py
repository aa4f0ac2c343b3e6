"""Gives the amazon provider's hook to our toolset, and prints what a model would be told."""

import asyncio
import json

from airflow.providers.amazon.aws.hooks.bedrock import BedrockAgentCoreHook

from airflow_triage.provider.managed_agents import FailoverManagedAgentClient
from airflow_triage.provider.toolsets import ManagedAgentToolset

hook = BedrockAgentCoreHook(aws_conn_id="aws", region_name="us-east-1")
arn = "arn:aws:bedrock-agentcore:us-east-1:123456789012:runtime/"
group = FailoverManagedAgentClient([hook.agent(arn + "gone"), hook.agent(arn + "claims")])
(tool,) = ManagedAgentToolset(
    group, tool_name="ask", timeout=20, vendor_options={"text_key": "a"}
).airflow_tools()
print(json.dumps(asyncio.run(tool.call({"prompt": "Covered?"})).content))
