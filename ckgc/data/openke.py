"""OpenKE's id files: a count, then lines of head, tail and relation as numbers."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ckgc.data import text
from ckgc.data.columns import FACT
from ckgc.data.settings import DataSettings
from ckgc.errors import UserError


def is_openke(sample: list[list[str]], path: Path) -> bool:
    return len(sample[0]) == 1 and all(cell.isdecimal() for row in sample for cell in row)


def resolve_openke(facts: pa.Table, count: int, path: Path, settings: DataSettings) -> pa.Table:
    """Replace OpenKE's numbers by the ids in entity2id.txt and relation2id.txt, where these exist."""
    if count != len(facts):
        raise UserError(f"{path}, line 1: the count is {count:,}, but {len(facts):,} facts follow.")
    for role, listing in zip(FACT, ("entity2id.txt", "relation2id.txt", "entity2id.txt"), strict=True):
        if (path.parent / listing).exists():
            lines = "".join(block for _, block in text.blocks(path.parent / listing, settings.encoding)).split("\n")
            pairs = [pair for line in lines if len(pair := line.rsplit(None, 1)) == 2]
            ids, numbers = (pa.array([pair[side].strip() for pair in pairs], pa.string()) for side in (0, 1))
            found = ids.take(pc.index_in(facts[role], numbers))
            if found.null_count:
                row = pc.index(found.is_null(), True).as_py()
                raise UserError(f"{path}, line {facts['line'][row]}: {facts[role][row]} is not in {listing}.")
            facts = facts.set_column(facts.column_names.index(role), role, found)
    return facts
