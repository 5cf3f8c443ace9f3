"""A graph that has grown in sessions."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ckgc.arrays import Ids
from ckgc.data.facts import Facts, FactSet
from ckgc.hashing import digest, random_for

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
HeldOut = Literal["fit", "valid", "test"]


def _no_rows() -> pa.Table:
    return pa.table({"id": pa.array([], pa.string()), "name": pa.array([], pa.string())})


@dataclass(frozen=True)
class Vocabulary:
    """String ids and their names. An id's number is its position, and never changes."""

    table: pa.Table = field(default_factory=_no_rows)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def ids(self) -> list[str]:
        return self.table["id"].to_pylist()

    @cached_property
    def names(self) -> list[str]:
        """Each name, or the id where there is none."""
        return pc.coalesce(self.table["name"], self.table["id"]).to_pylist()

    @property
    def unnamed(self) -> int:
        return self.table["name"].null_count

    def extended(self, ids: pa.ChunkedArray) -> tuple[Ids, "Vocabulary"]:
        """Each id's number, and the vocabulary with the new ids.

        They are appended in sorted order, so the order of lines and files decides nothing.
        """
        encoded = pc.dictionary_encode(ids).combine_chunks()
        # Looking the vocabulary up among the ids, and not the reverse, hashes only a small session's ids.
        positions = pc.index_in(self.table["id"], encoded.dictionary).fill_null(-1).to_numpy()
        numbers = np.full(len(encoded.dictionary), -1)
        numbers[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        new = np.flatnonzero(numbers < 0)
        new = new[pc.sort_indices(encoded.dictionary.take(new)).to_numpy()]
        numbers[new] = len(self) + np.arange(len(new))
        unnamed = pa.table({"id": encoded.dictionary.take(new), "name": pa.nulls(len(new), pa.string())})
        return numbers[encoded.indices.to_numpy()], Vocabulary(pa.concat_tables([self.table, unnamed]).combine_chunks())

    def named(self, names: pa.Table) -> "Vocabulary":
        found = names["name"].take(pc.index_in(self.table["id"], names["id"].combine_chunks()))
        return Vocabulary(self.table.set_column(1, "name", pc.coalesce(found, self.table["name"])))


@dataclass(frozen=True)
class Session:
    """One session's facts, each split sorted, and the size of the vocabulary after it."""

    train: Facts
    valid: Facts
    test: Facts
    entities: int
    relations: int

    def facts(self, split: Split) -> Facts:
        return getattr(self, split)


@dataclass(frozen=True)
class Dataset:
    sessions: tuple[Session, ...] = ()
    entities: Vocabulary = field(default_factory=Vocabulary)
    relations: Vocabulary = field(default_factory=Vocabulary)
    notes: tuple[str, ...] = ()
    """What reading dropped, held out or ignored."""

    def first(self, count: int) -> "Dataset":
        """The graph as it was after `count` sessions."""
        if count == len(self.sessions):
            return self
        last = self.sessions[count - 1]
        return replace(
            self,
            sessions=self.sessions[:count],
            entities=Vocabulary(self.entities.table[: last.entities]),
            relations=Vocabulary(self.relations.table[: last.relations]),
        )

    def held_out(self, part: HeldOut, session: int) -> Facts:
        """A session's facts to evaluate on, less those that a later session trained on.

        The validation facts come in two halves: `fit` for early stopping and fitted weights,
        and `valid` for the reported figure, so that nothing is scored on what it was fitted on.
        """
        facts = self.sessions[session].facts("test" if part == "test" else "valid")
        if part != "test":
            in_fit = random_for("halves", session).permutation(len(facts)) < len(facts) // 2
            facts = facts[in_fit == (part == "fit")]
        # Facts that overlap their own or an earlier session were dropped as the data set grew.
        facts = self._after_first["train"].lacking(facts)
        return self._after_first["valid"].lacking(facts) if part == "test" else facts

    @cached_property
    def _after_first(self) -> dict[Split, FactSet]:
        return {split: FactSet(session.facts(split) for session in self.sessions[1:]) for split in SPLITS[:2]}

    @cached_property
    def fingerprint(self) -> str:
        facts = (session.facts(split) for session in self.sessions for split in SPLITS)
        words = (self.entities.ids, self.entities.names, self.relations.ids, self.relations.names)
        return digest(*facts, *words)
