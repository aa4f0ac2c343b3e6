import subprocess
import sys

DAG_FILE = """
import sys
from airflow.providers.common.sql.config import DataSourceConfig
from airflow_triage.provider.operators import document_loader, llamaindex_embedding, llamaindex_retrieval
from airflow_triage.provider.skills import GitSkills
from airflow_triage.provider.toolsets import AgentSkillsToolset, DataFusionToolset, ManagedAgentToolset

AgentSkillsToolset([GitSkills("ssh://git@127.0.0.1/skills", conn_id="git")])
DataFusionToolset([DataSourceConfig("", "sales", "file:///sales/", "csv")])
print(sorted({"pydantic_ai", "llama_index", "datafusion", "sqlglot", "pypdf", "git"} & sys.modules.keys()))
"""


def test_a_dag_file_loads_no_optional_library():
    assert subprocess.check_output([sys.executable, "-c", DAG_FILE], text=True).splitlines()[-1] == "[]"
