"""Cutting one file of facts into sessions."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ckgc.arrays import Ids
from ckgc.data.columns import FACT
from ckgc.data.dataset import SPLITS, Dataset
from ckgc.data.facts import Facts, degrees, fact_keys
from ckgc.data.formats import read_file
from ckgc.data.growth import Growth, numbered
from ckgc.data.load import refuse_unknown_header, with_source
from ckgc.data.names import NAME_FILES, with_names
from ckgc.data.settings import DataSettings
from ckgc.data.source import Source
from ckgc.data.times import parse_times
from ckgc.errors import UserError
from ckgc.hashing import random_for
from ckgc.strict import Strict
from ckgc.terminal import track

DEFAULT_SESSIONS = 5
MAX_SESSIONS = 10_000


class Cut(Strict):
    by: Literal["time", "entity", "relation", "fact"] | None = None
    sessions: int | None = Field(None, ge=1, le=MAX_SESSIONS)
    every: Literal["day", "week", "month", "quarter", "year"] | None = None
    date_format: str | None = None
    seed: int = 0


def split_file(file: Path, out: Path, cut: Cut, settings: DataSettings) -> Dataset:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not empty. Choose another --out.")
    source = read_file(file, settings)
    if not len(source.facts):
        raise UserError(f"{file} has no facts.")
    refuse_unknown_header(source, Dataset())
    session_of = _sessions(source, cut)
    order = np.argsort(session_of, kind="stable")
    growth, facts = Growth(Dataset(), settings.holdout), source.facts.combine_chunks()
    for rows in track(np.split(order, np.flatnonzero(np.diff(session_of[order])) + 1), "Cutting sessions"):
        before = growth.dataset
        if not len(growth.add({"train": facts.take(rows)}).train):
            growth.dataset = before
    data = with_names(with_source(growth.dataset, source), [file.parent], settings.encoding)
    if cut.sessions and len(data.sessions) < cut.sessions:
        data = replace(
            data, notes=(*data.notes, f"The facts fill only {len(data.sessions)} of the {cut.sessions} sessions.")
        )
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.resolve().parent) as scratch:
        write_sessions(data, Path(scratch, "sessions"))
        Path(scratch, "sessions").rename(out)
    return data


def _sessions(source: Source, cut: Cut) -> Ids:
    timed = "time" in source.facts.column_names
    by = cut.by or ("time" if timed or cut.every else "fact")
    if by == "time" and not timed:
        raise UserError(f"{source.name} has no time column. Name it with --columns, as in head,relation,tail,time.")
    if cut.every and (by != "time" or cut.sessions):
        raise UserError("--every goes with --by time, and in place of --sessions.")
    count = cut.sessions or DEFAULT_SESSIONS
    if by == "time":
        times = parse_times(source, cut.date_format)
        if not cut.every:
            return _equal_shares(times.rank(method="dense").to_numpy(np.int64) - 1, count)
        if times.dtype == float:
            raise UserError(
                f"{source.name}: the times are plain numbers, so --every cannot apply. Use --sessions or --date-format."
            )
        periods, distinct = pd.factorize(times.dt.tz_localize(None).dt.to_period(cut.every[0].upper()), sort=True)
        if len(distinct) > MAX_SESSIONS:
            raise UserError(f"--every {cut.every} gives {len(distinct):,} sessions; the limit is {MAX_SESSIONS:,}.")
        return periods
    facts, entities, relations = numbered(Dataset(), source.facts)
    random = random_for("split", cut.seed)
    if by == "relation":
        return (random.permutation(len(relations)) * count // len(relations))[facts[:, 1]]
    if by == "entity":
        return (_arrival(facts, len(entities), random) * count // len(entities))[facts[:, ::2]].max(1)
    _, same_fact = np.unique(fact_keys(facts), return_inverse=True)
    return (random.permutation(same_fact.max() + 1) * count // (same_fact.max() + 1))[same_fact]


def _equal_shares(moments: Ids, count: int) -> Ids:
    """Sessions of about as many facts each, never parting facts of the same moment."""
    sizes = np.bincount(moments)
    if len(sizes) <= count:
        return moments
    return ((np.cumsum(sizes) - sizes / 2) * count / len(moments)).astype(np.int64)[moments]


def _arrival(facts: Facts, entities: int, random: np.random.Generator) -> Ids:
    """Each entity's place in an order in which the well-connected tend to come early, as in real graphs."""
    return (random.exponential(size=entities) / degrees(facts)).argsort().argsort()


def write_sessions(data: Dataset, folder: Path) -> None:
    vocabularies = dict(zip(FACT, (data.entities, data.relations, data.entities), strict=True))
    for number, session in enumerate(track(data.sessions, "Writing sessions")):
        for split in SPLITS:
            columns = zip(vocabularies.values(), session.facts(split).T, strict=True)
            _write_lines(
                folder / str(number) / f"{split}.txt", [vocabulary.table["id"].take(ids) for vocabulary, ids in columns]
            )
    for kind, stems in NAME_FILES.items():
        named = getattr(data, kind).table.drop_null()
        if len(named):
            _write_lines(
                folder / f"{stems[0]}.txt", [named["id"], pc.replace_substring_regex(named["name"], "[\t\r\n]", " ")]
            )


def _write_lines(path: Path, columns: list[pa.ChunkedArray]) -> None:
    if any(pc.any(pc.match_substring(column, "\t")).as_py() for column in columns):
        raise UserError("An id holds a tab, which session files cannot. Replace it in the file.")
    quoted = (pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "") for column in columns)
    cells = (
        pc.if_else(pc.starts_with(column, '"'), safe, column) for column, safe in zip(columns, quoted, strict=True)
    )
    lines = pc.binary_join_element_wise(*cells, "\t")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        for start in range(0, len(lines), 100_000):
            file.write("\n".join(lines[start : start + 100_000].to_pylist()) + "\n")
