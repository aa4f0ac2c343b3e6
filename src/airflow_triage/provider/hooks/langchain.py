"""Airflow connections as LangChain models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk.bases.hook import BaseHook

from airflow_triage.provider.extras import needs_extra

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings
    from langchain_core.language_models import BaseChatModel


class LangChainHook(BaseHook):
    """Models reached with an API key (the password) and an optional base URL (the host).

    :param llm_conn_id: The connection. Its extra may hold ``model`` and ``embed_model``.
    :param embed_conn_id: Another connection for embeddings.
    :param llm_model: ``provider:name``, in place of the connection's ``model``.
    :param embed_model: ``provider:name``, in place of the connection's ``embed_model``.
    :param embedding_kwargs: More arguments for the embedding model. The connection's key and URL win.
    """

    conn_name_attr = "llm_conn_id"
    default_conn_name = "langchain_default"
    conn_type = "langchain"
    hook_name = "LangChain"

    def __init__(
        self,
        llm_conn_id: str | None = None,
        embed_conn_id: str | None = None,
        llm_model: str | None = None,
        embed_model: str | None = None,
        *,
        embedding_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.llm_conn_id = llm_conn_id or self.default_conn_name
        self.embed_conn_id = embed_conn_id or self.llm_conn_id
        self.llm_model, self.embed_model = llm_model, embed_model
        self.embedding_kwargs = embedding_kwargs or {}

    def get_chat_model(self) -> BaseChatModel:
        with needs_extra("langchain", "LangChainHook"):
            from langchain.chat_models import init_chat_model

        name, access = self._resolve(self.llm_conn_id, self.llm_model, "llm_model", "model")
        model: BaseChatModel = init_chat_model(name, **access)
        return model

    def get_embedding_model(self) -> Embeddings:
        with needs_extra("langchain", "LangChainHook"):
            from langchain.embeddings import init_embeddings

        name, access = self._resolve(self.embed_conn_id, self.embed_model, "embed_model", "embed_model")
        if ignored := sorted(self.embedding_kwargs.keys() & access.keys()):
            self.log.warning("The connection takes the place of embedding_kwargs' %s", ", ".join(ignored))
        return init_embeddings(name, **self.embedding_kwargs | access)

    def test_connection(self) -> tuple[bool, str]:
        """Build the chat model, without a request to it."""
        try:
            self.get_chat_model()
        except Exception as error:
            return False, str(error)
        return True, "The model is set up. No request was sent."

    def _resolve(self, conn_id: str, name: str | None, argument: str, key: str) -> tuple[str, dict[str, Any]]:
        connection = self.get_connection(conn_id)
        if not (name := name or connection.extra_dejson.get(key)):
            raise ValueError(
                f"No model is named. Pass {argument}='provider:name', or set {key!r} in the extra of "
                f"connection {conn_id!r}."
            )
        access = {"api_key": connection.password, "base_url": connection.host}
        return name, {field: value for field, value in access.items() if value}
