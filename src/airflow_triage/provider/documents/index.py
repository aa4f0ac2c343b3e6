"""An index in LlamaIndex's own files, and a manifest that says which model made its vectors."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from airflow_triage.provider.extras import needs_extra
from airflow_triage.provider.files.storage import connected_path

with needs_extra("llamaindex", "A vector index"):
    from llama_index.core import QueryBundle, StorageContext, VectorStoreIndex, load_index_from_storage
    from llama_index.core.vector_stores.simple import SimpleVectorStore, SimpleVectorStoreData

if TYPE_CHECKING:
    from llama_index.core.base.embeddings.base import BaseEmbedding
    from llama_index.core.schema import BaseNode, NodeWithScore

_FORMAT_VERSION = 1
_MANIFEST = "airflow_triage.json"
_VECTORS = "default__vector_store.json"


@dataclass(frozen=True)
class _Manifest:
    version: int
    index_id: str = ""
    model: str = ""


class _Vectors(SimpleVectorStore):
    """The same file. LlamaIndex passes each number through dataclasses-json, which takes most of a task."""

    def persist(self, persist_path: str = "", fs: Any = None) -> None:
        with fs.open(persist_path, "wb") as stream:
            stream.write(msgspec.json.encode(self.data))


def save_index(nodes: list[BaseNode], model: BaseEmbedding, root: Any) -> None:
    storage = StorageContext.from_defaults(vector_store=_Vectors())
    index = VectorStoreIndex(nodes, storage_context=storage, embed_model=model)
    root.mkdir(parents=True, exist_ok=True)
    # First, so that no finished index is without it.
    manifest = _Manifest(_FORMAT_VERSION, index.index_id, model.model_name)
    (root / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
    storage.persist(root.path, fs=root.fs)


def search_index(
    query: str, top_k: int, model: BaseEmbedding, folder: str, conn_id: str | None
) -> list[NodeWithScore]:
    root = index_root(folder, conn_id)
    if not (root / _VECTORS).is_file():
        raise FileNotFoundError(f"There is no index at {folder}. Name an embedding task's persist_dir.")
    index, stored, manifest = _load(root, model, folder)
    # Another program may have replaced the index and left the manifest.
    if manifest and manifest.index_id == index.index_id and manifest.model != model.model_name:
        raise ValueError(
            f"The index at {folder} was made with {manifest.model}, so {model.model_name} cannot search it. "
            "Set embed_model to match, or embed the documents again."
        )
    vector = model.get_query_embedding(query)
    if len(first := next(iter(stored.values()), vector)) != len(vector):
        raise ValueError(
            f"The index at {folder} has vectors of {len(first)} numbers, and the query's has {len(vector)}. "
            "Use the embed_model and embedding_kwargs that it was made with."
        )
    retriever = index.as_retriever(similarity_top_k=top_k)
    found: list[NodeWithScore] = retriever.retrieve(QueryBundle(query, embedding=vector))
    return found


def _load(
    root: Any, model: BaseEmbedding, folder: str
) -> tuple[Any, dict[str, list[float]], _Manifest | None]:
    try:
        note = root / _MANIFEST
        manifest = msgspec.json.decode(note.read_bytes(), type=_Manifest) if note.is_file() else None
        if manifest and manifest.version > _FORMAT_VERSION:
            raise ValueError("a newer airflow-triage wrote it")
        data = SimpleVectorStoreData(**msgspec.json.decode((root / _VECTORS).read_bytes()))
        storage = StorageContext.from_defaults(
            persist_dir=root.path, fs=root.fs, vector_store=SimpleVectorStore(data)
        )
        index: Any = load_index_from_storage(storage, embed_model=model)
        ids = index.index_struct.nodes_dict
        if ids.keys() != data.embedding_dict.keys() or not all(map(storage.docstore.document_exists, ids)):
            raise ValueError("its files are from different runs")
    except (ValueError, TypeError, FileNotFoundError, msgspec.DecodeError) as error:
        raise ValueError(
            f"The index at {folder} cannot be read: {error}. Embed the documents again."
        ) from error
    return index, data.embedding_dict, manifest


def index_root(folder: str, conn_id: str | None) -> Any:
    if "://" in folder:
        return connected_path(folder, conn_id)
    return connected_path(f"file://{Path(folder).absolute()}", None)
