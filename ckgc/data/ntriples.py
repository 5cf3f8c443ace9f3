"""Facts and names from N-Triples."""

from pathlib import Path

import pyarrow as pa

from ckgc.data import text
from ckgc.data.settings import DataSettings
from ckgc.data.source import NO_FACTS, Source
from ckgc.errors import UserError

RDFS_LABEL = "http://www.w3.org/2000/01/rdf-schema#label"


def read_ntriples(path: Path, settings: DataSettings) -> Source:
    import pyoxigraph as rdf

    def identity(term: object) -> str:
        return term.value if isinstance(term, rdf.NamedNode) else str(term)

    parts, labels, literals = [NO_FACTS], {}, 0
    for first_line, block in text.blocks(path, settings.encoding):
        rows = []
        try:
            for subject, predicate, value, _ in rdf.parse(block, rdf.RdfFormat.N_TRIPLES):
                if not isinstance(value, rdf.Literal):
                    rows.append((identity(subject), predicate.value, identity(value), first_line))
                elif predicate.value != RDFS_LABEL:
                    literals += 1
                elif identity(subject) not in labels or value.language == "en":
                    labels[identity(subject)] = value.value
        except SyntaxError as error:
            raise UserError(f"{path}, line {first_line + (error.lineno or 1) - 1}: {error.msg}") from None
        if rows:
            parts.append(pa.table([pa.array(column) for column in zip(*rows, strict=True)], schema=NO_FACTS.schema))
    names = pa.table({"id": pa.array(labels, pa.string()), "name": pa.array(labels.values(), pa.string())})
    notes = (f"{path}: left out {literals:,} statements whose object is a literal.",) if literals else ()
    return Source(str(path), pa.concat_tables(parts), notes, names)
