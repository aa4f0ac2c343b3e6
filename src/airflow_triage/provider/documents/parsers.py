"""Which function reads which format."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from airflow_triage.provider.documents import Options, Part, check_size
from airflow_triage.provider.documents.json_items import json_items, json_lines
from airflow_triage.provider.documents.pdf import pdf_pages
from airflow_triage.provider.documents.tables import csv_rows
from airflow_triage.provider.documents.word import word_text
from airflow_triage.provider.files.reading import decode

_TEXT: dict[str, Callable[[str, Options], Iterable[Part]]] = {
    "text": lambda text, options: [(text, {})],
    "csv": csv_rows,
    "json": json_items,
    "jsonl": json_lines,
}
_BINARY: dict[str, Callable[[bytes, Options], Iterable[Part]]] = {
    "pypdf": pdf_pages,
    "python-docx": word_text,
}


def parse(data: bytes, parser: str, options: Options) -> Iterable[Part]:
    check_size("it is", len(data), options)
    if parser in _BINARY:
        return _BINARY[parser](data, options)
    text = decode(data, options.encoding, options.encoding_errors)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _TEXT[parser](text, options)
