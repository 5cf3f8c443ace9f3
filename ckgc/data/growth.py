"""Adding sessions to a data set: numbering their ids, dropping repeats, holding facts out."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ckgc.data.columns import FACT
from ckgc.data.dataset import SPLITS, Dataset, Session, Split, Vocabulary
from ckgc.data.facts import MAX_ENTITIES, MAX_RELATIONS, Facts, FactSet, distinct
from ckgc.errors import UserError
from ckgc.hashing import random_for


class Growth:
    """Appends sessions to `dataset`."""

    def __init__(self, dataset: Dataset, holdout: float) -> None:
        self.dataset, self.holdout = dataset, holdout
        self._known = {split: FactSet(session.facts(split) for session in dataset.sessions) for split in SPLITS}

    def add(self, tables: Mapping[Split, pa.Table]) -> Session:
        """Append a session, given string tables with the columns head, relation and tail.

        With a training table alone, it may be a whole dump: only its new facts count, and the share
        `holdout` of them goes to validation and as many to test.
        """
        old = self.dataset
        facts, entities, relations = numbered(old, pa.concat_tables(table.select(FACT) for table in tables.values()))
        given = dict(zip(tables, np.split(facts, np.cumsum([len(t) for t in tables.values()])[:-1]), strict=True))
        notes = list[str]()
        if len(given) == 1:
            kept = _hold_out(self._new(given["train"], "train", SPLITS, notes), self.holdout, old)
            for split in SPLITS:
                self._known[split].add(kept[split])
            if self.holdout:
                notes.append(
                    f"no validation and test files, so {len(kept['valid']):,} facts are held out for each "
                    "(data.holdout=0 trains on everything)"
                )
        else:
            kept = {}
            # A split yields only to itself and those before it, so test facts decide nothing.
            for position, split in enumerate(SPLITS, 1):
                kept[split] = self._new(given[split], split, SPLITS[:position], notes)
                self._known[split].add(kept[split])
        session = Session(kept["train"], kept["valid"], kept["test"], len(entities), len(relations))
        labelled = tuple(f"Session {len(old.sessions)}: {note}." for note in notes)
        self.dataset = Dataset((*old.sessions, session), entities, relations, old.notes + labelled)
        return session

    def _new(self, facts: Facts, split: Split, outranking: tuple[Split, ...], notes: list[str]) -> Facts:
        new = once = distinct(facts)
        for other in outranking:
            new = self._known[other].lacking(new)
        if repeats := len(facts) - len(once):
            notes.append(f"dropped {repeats:,} duplicate {split} facts")
        if overlap := len(once) - len(new):
            notes.append(f"dropped {overlap:,} {split} facts that overlap an earlier split or session")
        return new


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
