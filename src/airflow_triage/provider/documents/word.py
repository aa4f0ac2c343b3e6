"""The body of a Word file as one document.

Read from the XML, since python-docx unpacks every image, and leaves out tracked insertions and form fields.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from xml.etree.ElementTree import Element, fromstring

from airflow_triage.provider.documents import Options, Part, check_size
from airflow_triage.provider.files.reading import decode

# A parsed tag takes some 100 bytes of memory, however short it is in the file.
_MAX_TAGS = 10_000_000
_OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Formatting, tracked removals, and the second copy of a text box that is kept for old readers.
_UNSEEN = {"pPr", "rPr", "tblPr", "trPr", "tcPr", "sdtPr", "del", "moveFrom", "Fallback"}


def word_text(data: bytes, options: Options) -> Iterator[Part]:
    if data.startswith(_OLD_OR_ENCRYPTED):
        raise ValueError("it has a password, or is an old .doc file. Save it as .docx without a password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        links = _xml(archive, "_rels/.rels", options)
        targets = [
            link.get("Target", "") for link in links if link.get("Type", "").endswith("/officeDocument")
        ]
        document = _xml(archive, targets[0].lstrip("/"), options) if targets else links
    if _name(document.tag) != "document":
        raise ValueError("it is not a Word document.")
    yield "\n\n".join(_blocks(document)), {}


def _xml(archive: zipfile.ZipFile, name: str, options: Options) -> Element:
    member = archive.getinfo(name)
    check_size("it unpacks to", member.file_size, options)
    # Word uses no other, and zipfile cannot bound what the others unpack to.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not compressed as a Word document is.")
    with archive.open(member) as stream:
        text = decode(stream.read(member.file_size), "utf-8")
    if "<!DOCTYPE" in text:
        raise ValueError("it declares XML entities, which Word never does.")
    if text.count("<") > _MAX_TAGS:
        raise ValueError(f"it has over {_MAX_TAGS:,} XML tags. Split the document.")
    return fromstring(text)


def _blocks(parent: Element) -> Iterator[str]:
    """Each paragraph, and each row of a table."""
    for child in parent:
        name = _name(child.tag)
        if name == "p":
            if (text := _text(child)).strip():
                yield text
        elif name == "tr":
            if any(cells := list(_cells(child))):
                yield " | ".join(cells)
        elif name not in _UNSEEN:
            yield from _blocks(child)


def _cells(row: Element) -> Iterator[str]:
    for child in row:
        if _name(child.tag) == "tc":
            yield " ".join(_blocks(child))
        else:
            yield from _cells(child)


def _text(parent: Element) -> str:
    text = ""
    for child in parent:
        name = _name(child.tag)
        if name == "t":
            text += child.text or ""
        elif name == "txbxContent":
            text += "\n".join(["", *_blocks(child), ""])
        elif name not in _UNSEEN:
            text += _CHARACTERS.get(name) or _text(child)
    return text


@lru_cache(1024)
def _name(tag: str) -> str:
    """Without the namespace, which differs between the usual and the strict format."""
    return tag.rpartition("}")[2]
