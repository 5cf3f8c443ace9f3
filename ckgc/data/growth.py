"""Adding a session to a data set: numbering its ids, dropping repeats, holding facts out."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ckgc.data.dataset import SPLITS, Dataset, Session, Split, Vocabulary
from ckgc.data.facts import MAX_ENTITIES, MAX_RELATIONS, Facts, distinct, without
from ckgc.errors import UserError
from ckgc.hashing import random_for


def grow(dataset: Dataset, tables: Mapping[Split, pa.Table], holdout: float) -> Dataset:
    """Append a session, given string tables with the columns head, relation and tail.

    With a training table alone, it may be a whole dump: only its new facts count, and the share
    `holdout` of them goes to validation and as many to test.
    """
    rows = pa.concat_tables(table.select(["head", "relation", "tail"]) for table in tables.values())
    facts, entities, relations = numbered(dataset, rows)
    given = dict(zip(tables, np.split(facts, np.cumsum([len(t) for t in tables.values()])[:-1]), strict=True))

    kept, notes = _new_facts(dataset, given)
    if len(kept) == 1:
        kept = _hold_out(kept["train"], holdout, dataset)
        if holdout:
            notes.append(
                f"no validation and test files, so {len(kept['valid']):,} facts are held out for each "
                "(data.holdout=0 trains on everything)"
            )
    session = Session(kept["train"], kept["valid"], kept["test"], len(entities), len(relations))
    labelled = tuple(f"Session {len(dataset.sessions)}: {note}." for note in notes)
    return replace(
        dataset,
        sessions=(*dataset.sessions, session),
        entities=entities,
        relations=relations,
        notes=dataset.notes + labelled,
    )


def numbered(dataset: Dataset, rows: pa.Table) -> tuple[Facts, Vocabulary, Vocabulary]:
    """The rows as numbers, and the data set's entities and relations with the new ones appended."""
    ends, entities = dataset.entities.extended(pa.chunked_array(rows["head"].chunks + rows["tail"].chunks, pa.string()))
    middles, relations = dataset.relations.extended(rows["relation"])
    if len(entities) > MAX_ENTITIES or len(relations) > MAX_RELATIONS:
        raise UserError(
            f"The graph has {len(entities):,} entities and {len(relations):,} relations; the limits are "
            f"{MAX_ENTITIES:,} and {MAX_RELATIONS:,}. If the columns are in another order, use --columns."
        )
    return np.stack([ends[: len(rows)], middles, ends[len(rows) :]], axis=1), entities, relations


def _new_facts(dataset: Dataset, given: Mapping[Split, Facts]) -> tuple[dict[Split, Facts], list[str]]:
    """Drop repeats. A split yields only to itself and those before it, so test facts decide nothing."""
    kept: dict[Split, Facts] = {}
    notes = []
    for position, split in enumerate(SPLITS[: len(given)]):
        outranking = SPLITS if len(given) == 1 else SPLITS[: position + 1]
        earlier = [session.facts(other) for session in dataset.sessions for other in outranking]
        once = distinct(given[split])
        kept[split] = without(once, *earlier, *kept.values())
        if repeats := len(given[split]) - len(once):
            notes.append(f"dropped {repeats:,} duplicate {split} facts")
        if overlap := len(once) - len(kept[split]):
            notes.append(f"dropped {overlap:,} {split} facts that overlap an earlier split or session")
    return kept, notes


def _hold_out(facts: Facts, share: float, dataset: Dataset) -> dict[Split, Facts]:
    order = random_for("holdout", len(dataset.sessions)).permutation(len(facts))
    shuffled = facts[order]
    # A new entity or relation keeps one fact to be learned from.
    spare = np.ones(len(facts), bool)
    for ids, known in ((shuffled[:, ::2], len(dataset.entities)), (shuffled[:, 1:2], len(dataset.relations))):
        first_row = np.full(ids.max(initial=0) + 1, len(facts))
        np.minimum.at(first_row, ids.ravel(), np.arange(len(facts)).repeat(ids.shape[1]))
        spare[first_row[known:][first_row[known:] < len(facts)]] = False
    count = min(int(share * len(facts)), int(spare.sum()) // 2)
    split_of = np.zeros(len(facts), np.int8)
    split_of[order[spare][: 2 * count]] = np.repeat([1, 2], count)
    return {split: facts[split_of == position] for position, split in enumerate(SPLITS)}
