"""Reading a file of facts in the format that its name gives."""

import lzma
import zipfile
import zlib
from pathlib import Path

import fsspec
import pyarrow as pa

from ckgc.data.delimited import read_delimited
from ckgc.data.ntriples import read_ntriples
from ckgc.data.records import read_json_lines, read_parquet
from ckgc.data.settings import DataSettings
from ckgc.data.source import Source
from ckgc.errors import UserError
from ckgc.terminal import busy

READERS = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_lines,
    ".nt": read_ntriples,
}


def read_file(path: Path, settings: DataSettings) -> Source:
    compressed = fsspec.utils.infer_compression(path.name.lower())
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".ttl", ".rdf", ".owl"):
        raise UserError(f"{path}: {suffix} files are not read. Save it as CSV, Parquet, JSON Lines or N-Triples.")
    try:
        with busy(f"Reading {path.name}"):
            return READERS.get(suffix, read_delimited)(path, settings)
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
