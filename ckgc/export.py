"""A run's embeddings and adapters, in formats that other tools read."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from ckgc import parts
from ckgc.data.dataset import Dataset
from ckgc.errors import UserError
from ckgc.pipeline import State
from ckgc.spreadsheet import inert
from ckgc.terminal import track


def write(state: State, data: Dataset, out: Path, overwrite: bool) -> list[Path]:
    if out.exists() and not overwrite and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not empty. Choose another --out, or write into it with --overwrite.")
    out.mkdir(parents=True, exist_ok=True)
    weights = state.weights
    tables = {
        "entities": (data.entities, weights["entity"]),
        "relations": (data.relations, weights["relation"][0::2]),
        "inverse_relations": (data.relations, weights["relation"][1::2]),
    }
    files = []
    for name, (vocabulary, rows) in track(tables.items(), "Exporting"):
        vectors = rows.contiguous().numpy()
        files += (written := [out / f"{name}.{suffix}" for suffix in ("npy", "parquet", "tsv")])
        np.save(written[0], vectors)
        labels = {"id": vocabulary.ids, "name": vocabulary.names}
        embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        pq.write_table(pa.table(labels | {"embedding": embeddings}), written[1], use_dictionary=False)
        columns = {key: [inert(cell) for cell in cells] for key, cells in labels.items()}
        numbers = {f"v{position}": column for position, column in enumerate(rows.T.contiguous().numpy())}
        csv.write_csv(pa.table(columns | numbers), written[2], csv.WriteOptions(delimiter="\t", quoting_header="none"))
    adapters = {name: part for name, part in state.adapters.items() if "/" in name}
    parts.write_folder(adapters, out / "adapters")
    return files + [out / "adapters" / name for name in adapters]
