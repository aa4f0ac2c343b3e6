"""Tools that let an agent query files with SQL."""

from __future__ import annotations

import asyncio
import copy
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from airflow_triage.provider.toolsets._threads import in_thread
from airflow_triage.provider.toolsets.base import AirflowToolset, at_least, validate_max_retries
from airflow_triage.provider.toolsets.sql import MAX_ERROR_CHARS, SIGNATURES, check_settings

if TYPE_CHECKING:
    from airflow.providers.common.sql.config import DataSourceConfig
    from pydantic_ai import RunContext, ToolsetTool


class DataFusionToolset(AirflowToolset):
    """The tools `list_tables`, `get_schema` and `query`, on Parquet, CSV, Avro or Iceberg data.

    The other arguments are `SQLToolset`'s.

    :param datasource_configs: The tables. SQL reaches no other file.
    :param allow_writes: Allow tables and views for this run, and `INSERT`, which adds a file to a source.
    :param max_memory_bytes: For joins, sorts and groups. Past it they spill to temporary files, or fail.
    """

    def __init__(
        self,
        datasource_configs: Sequence[DataSourceConfig],
        *,
        allow_writes: bool = False,
        max_rows: int = 50,
        max_result_bytes: int = 65_536,
        max_columns: int = 100,
        max_retries: int | None = None,
        query_timeout: float = 120,
        max_memory_bytes: int = 2 * 2**30,
    ) -> None:
        names = [source.table_name.lower() for source in datasource_configs]
        if not names or len(set(names)) < len(names):
            raise ValueError(
                f"datasource_configs needs one or more tables with different names, not {names}."
            )
        check_settings(allow_writes, query_timeout)
        self._sources = tuple(datasource_configs)
        self._allow_writes = allow_writes
        self._max_rows = at_least(1, "max_rows", max_rows)
        self._max_result_bytes = at_least(1, "max_result_bytes", max_result_bytes)
        self._max_columns = at_least(1, "max_columns", max_columns)
        self._max_retries = validate_max_retries(max_retries)
        self._timeout = query_timeout
        self._max_memory_bytes = at_least(2**20, "max_memory_bytes", max_memory_bytes)
        self._session: Any = None

    @property
    def id(self) -> str:
        return "_".join(
            ["sql_datafusion", *(source.table_name.replace("-", "_") for source in self._sources)]
        )

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        """A run sees neither the tables nor the list of files of an earlier one."""
        twin = copy.copy(self)
        twin._session = None
        return twin

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        names = ("list_tables", "get_schema", "query")
        tools = {name: self.describe_tool(ctx, name, SIGNATURES[name]) for name in names}
        tools["query"].tool_def.sequential = self._allow_writes
        return tools

    async def execute_tool(
        self, name: str, tool_args: dict[str, Any], *, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        from pydantic_ai import ModelRetry

        from airflow_triage.provider.masking import mask_secrets

        # Outside the `try`: a source that cannot be opened is not the model's to correct.
        await in_thread(self._open, owner=self)
        try:
            async with asyncio.timeout(self._timeout):
                return await getattr(self, f"_{name}")(**tool_args)
        except TimeoutError as error:
            # The query runs for as long as a frame holds its stream.
            traceback.clear_frames((error.__cause__ or error).__traceback__)
            advice = (
                "A write may still finish: check before repeating it." if self._allow_writes else "Read less."
            )
            raise ModelRetry(f"The {name} tool passed the limit of {self._timeout:g} s. {advice}") from error
        except Exception as error:  # DataFusion has no classes of its own.
            raise ModelRetry(
                f"The {name} tool failed: {mask_secrets(str(error))[:MAX_ERROR_CHARS]}"
            ) from error

    def _open(self) -> None:
        from airflow_triage.provider.sql.file_engine import open_session

        self._session = self._session or open_session(self._sources, self._max_memory_bytes)

    async def _list_tables(self) -> str:
        from airflow_triage.provider.sql import file_engine, results

        return results.compact(file_engine.table_names(self._session))

    async def _get_schema(self, table_name: str, name_contains: str | None = None) -> str:
        from airflow_triage.provider.sql import file_engine, results

        columns = await self.run_blocking(file_engine.columns_of, self._session, table_name)
        return results.schema_result(columns, name_contains, self._max_columns, self._max_result_bytes)

    async def _query(self, sql: str) -> str:
        from airflow_triage.provider.sql import file_engine, results

        started = await self.run_blocking(
            file_engine.start, self._session, sql, self._max_rows, allow_writes=self._allow_writes
        )
        return results.query_result(
            await file_engine.collect(*started), self._max_rows, self._max_result_bytes
        )
