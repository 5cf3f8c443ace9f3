"""DATA to a data set: a folder, a file, a frame, a benchmark's name or `demo`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from ckgc.data import catalogue, demo
from ckgc.data.columns import FACT
from ckgc.data.dataset import Dataset, Split
from ckgc.data.formats import read_file
from ckgc.data.growth import Growth
from ckgc.data.names import files_called, with_names
from ckgc.data.records import read_frame
from ckgc.data.settings import DataSettings
from ckgc.data.source import Source
from ckgc.errors import UserError, did_you_mean
from ckgc.terminal import track

if TYPE_CHECKING:
    import pandas as pd

Data: TypeAlias = "str | Path | pd.DataFrame"

SPLIT_FILES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "train2id"),
    "valid": ("valid", "dev", "val", "validation", "valid2id"),
    "test": ("test", "test2id"),
}


def load(data: Data, settings: DataSettings) -> Dataset:
    if isinstance(data, str | Path) and not Path(data).expanduser().exists():
        name, _, options = str(data).partition(":")
        if name == "demo":
            size = dict(option.partition("=")[::2] for option in options.split(",") if option)
            return demo.generate(demo.DemoSize.parse(size, "demo:"), settings.holdout)
        benchmarks = catalogue.benchmarks()
        if catalogue.find(str(data)) is None:
            hint = "" if Path(data).suffix or "/" in str(data) else did_you_mean(name, ["demo", *benchmarks])
            raise UserError(f"{data} is not a file, a folder or a benchmark. {hint}".strip())
        data = catalogue.fetch(str(data))
    dataset = extend(Dataset(), data, settings)
    if not len(dataset.sessions[0].train):
        raise UserError(f"{data if isinstance(data, str | Path) else 'The frame'} has no training facts.")
    return dataset


def extend(dataset: Dataset, data: Data, settings: DataSettings) -> Dataset:
    """Append the sessions that a folder, a file or a frame holds."""
    if not isinstance(data, str | Path):
        return _with_sessions(dataset, [{"train": read_frame(data, settings)}], settings)
    path = Path(data).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir():
        folders = _session_folders(path)
        sessions = [_split_files(folder) for folder in folders]
        for folder, files in zip(folders, sessions, strict=True):
            if len(files) == 2 or len(files) < max(map(len, sessions)):
                missing = next(split for split in SPLIT_FILES if split not in files)
                raise UserError(f"{folder} has no {missing} file. Give valid and test files everywhere, or nowhere.")
        above = [path.resolve().parent] if path.resolve().name.isdecimal() else []
        name_folders = [*above, *dict.fromkeys([path, *folders])]
    else:
        sessions, name_folders = [{"train": path}], [path.parent]
    tracked = track(sessions, "Reading sessions")
    sources = ({split: read_file(file, settings) for split, file in files.items()} for files in tracked)
    return with_names(_with_sessions(dataset, sources, settings), name_folders, settings.encoding)


def _with_sessions(dataset: Dataset, sessions: Iterable[Mapping[Split, Source]], settings: DataSettings) -> Dataset:
    growth = Growth(dataset, settings.holdout)
    for sources in sessions:
        refuse_unknown_header(sources["train"], growth.dataset)
        growth.add({split: source.facts for split, source in sources.items()})
        growth.dataset = reduce(with_source, sources.values(), growth.dataset)
    return growth.dataset


def with_source(dataset: Dataset, source: Source) -> Dataset:
    """Take over the file's notes, and any names that it gives."""
    if source.names is not None:
        dataset = replace(
            dataset, entities=dataset.entities.named(source.names), relations=dataset.relations.named(source.names)
        )
    return replace(dataset, notes=dataset.notes + source.notes)


def refuse_unknown_header(source: Source, dataset: Dataset) -> None:
    """Stop if the first row stands apart like a header: none of its cells occurs anywhere else."""
    if not source.may_have_header or len(source.facts) < 5:
        return
    first, rest = source.facts.select(list(FACT))[:1].to_pylist()[0], source.facts[1:]
    cells = pa.array(first.values())
    known_relations, known_entities = dataset.relations.table["id"], dataset.entities.table["id"]
    elsewhere = (rest["relation"], known_relations, rest["head"], rest["tail"], known_entities)
    if any(pc.any(pc.is_in(column, cells)).as_py() for column in elsewhere):
        return
    if 2 * pc.count_distinct(rest["relation"]).as_py() <= len(rest):
        raise UserError(
            f"{source.name}, line {source.facts['line'][0]}: {', '.join(first.values())} may be a header or a fact. "
            "Use --header or --no-header."
        )


def _session_folders(path: Path) -> list[Path]:
    numbered = sorted((int(each.name), each) for each in path.iterdir() if each.is_dir() and each.name.isdecimal())
    if numbered and files_called(path, SPLIT_FILES["train"]):
        raise UserError(f"{path} has both a train file and numbered session folders. Keep one or the other.")
    for expected, (number, folder) in enumerate(numbered):
        if number != expected:
            raise UserError(f"{path}: expected the session folder {expected}, but the next one is {folder.name}.")
    return [folder for _, folder in numbered] or [path]


def _split_files(folder: Path) -> dict[Split, Path]:
    found = {split: files_called(folder, stems) for split, stems in SPLIT_FILES.items()}
    if not found["train"]:
        raise UserError(f"{folder} has no train file, such as train.txt, and no session folders 0, 1, ….")
    for split, files in found.items():
        # OpenKE's folders may hold the same facts twice, as text and as numbers.
        found[split] = [file for file in files if "2id" not in file.name] or files
        if len(found[split]) > 1:
            raise UserError(f"{folder} has two {split} files, {files[0].name} and {files[1].name}. Keep one.")
    return {split: files[0] for split, files in found.items() if files}


def describe(data: Data) -> str:
    """DATA as it can be given again, from any folder."""
    if not isinstance(data, str | Path):
        return "a pandas frame"
    path = Path(data).expanduser()
    return str(path.resolve() if path.exists() else data)
