import bz2
import csv
import gzip
import io
import json
import lzma

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckgc import UserError
from ckgc.data import text
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from tests.support import named_facts

FACTS = [
    ("00260881", "likes", "NA"),
    ("null", "likes", "1e5"),
    ("Ada Lovelace", "knows", "Zoë, the elder"),
    ('"Weird Al" Yankovic', "knows", "NA"),
    ("NA", "knows", "null"),
]
HEADER = ("head", "relation", "tail")


def written(rows, separator=",", **options):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator, **{"lineterminator": "\n"} | options).writerows(rows)
    return stream.getvalue()


def plain(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def read(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path, DataSettings.parse({"holdout": 0} | options))


JSON_LINES = "".join(json.dumps(dict(zip(HEADER, fact, strict=True))) + "\n" for fact in FACTS)
SPELLINGS = {
    "tabs.txt": plain(FACTS),
    "no final newline.tsv": plain(FACTS).rstrip(),
    "bom crlf.tsv": "\ufeff" + plain(FACTS).replace("\n", "\r\n"),
    "old mac.tsv": plain(FACTS).replace("\n", "\r"),
    "excel.tsv": written([HEADER, *FACTS], "\t"),
    "all quoted.tsv": written(FACTS, "\t", quoting=csv.QUOTE_ALL),
    "commas.csv": written(FACTS),
    "all quoted.csv": written([HEADER, *FACTS], quoting=csv.QUOTE_ALL),
    "semicolons.csv": written([HEADER, *FACTS], ";"),
    "typed.csv": plain(FACTS, " ; "),
    "pipes.txt": plain(FACTS, "|"),
    "sep line.csv": "sep=;\n" + written(FACTS, ";"),
    "header case.csv": written([("Subject", " PREDICATE", "Object ID"), *FACTS]),
    "other order.csv": written([HEADER[::-1], *(fact[::-1] for fact in FACTS)]),
    "title.csv": "Facts of week 6,,\nFrom Ada, Bob, and Eve\n,,\n" + written([HEADER, *FACTS]),
    "empty rows.csv": "\n" + written(FACTS[:2]) + ",,\n  \n" + written(FACTS[2:]) + ",,\n",
    "empty columns.csv": written([(*row, "", "") for row in [HEADER, *FACTS]]),
    "pandas index.csv": pd.DataFrame(FACTS, columns=HEADER).to_csv(),
    "notes.csv": written([(*HEADER, "note"), *((*fact, "two\nlines, and more") for fact in FACTS)]),
    "joined.csv": written([HEADER, *FACTS[:2], HEADER, *FACTS[2:]]),
    "comment.tsv": "# exported on Monday\n" + plain(FACTS),
    "facts.tsv.gz": gzip.compress(plain(FACTS).encode()),
    "FACTS.CSV.BZ2": bz2.compress(written(FACTS).encode()),
    "facts.jsonl.xz": lzma.compress(JSON_LINES.encode()),
    "bare number.jsonl": "\ufeff" + JSON_LINES.replace('"1e5"', "1e5").replace("\n", "\r\n\r\n"),
    "lists.jsonl": "".join(json.dumps(fact) + "\n" for fact in FACTS),
    "facts.parquet": pd.DataFrame(FACTS, columns=["Head", "Relation", "Tail"]).to_parquet(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_facts(tmp_path, name):
    assert named_facts(read(tmp_path / name, SPELLINGS[name])) == set(FACTS)


def test_a_frame_gives_the_same_facts():
    assert named_facts(load(pd.DataFrame(FACTS, columns=HEADER), DataSettings())) == set(FACTS)


def test_blocks_may_end_anywhere(tmp_path, monkeypatch):
    rows = [(f"a{i}", "r", f"b,{i}", "two\nlines") for i in range(500)]
    monkeypatch.setattr(text, "BLOCK", 333)
    data = read(tmp_path / "a.csv", written([(*HEADER, "note"), *rows]))
    assert named_facts(data) == {row[:3] for row in rows}


@given(
    st.lists(
        st.tuples(
            *[st.text('ab ,;"é', min_size=1).filter(lambda cell: cell == cell.strip() and cell.strip('", ;'))] * 3
        ),
        min_size=1,
    )
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, facts):
    data = read(tmp_path_factory.mktemp("csv") / "a.csv", written([HEADER, *facts]), separator=",")
    assert named_facts(data) == set(facts)


AMBIGUOUS = {
    "fourth column": (
        plain((*fact, "2020") for fact in FACTS),
        "line 1.*time, a label.*--columns",
        {"columns": "head,relation,tail,time"},
    ),
    "another encoding": (plain(FACTS).encode("cp1252"), "line 3.*--encoding", {"encoding": "cp1252"}),
    "utf-16": (plain(FACTS).encode("utf-16"), "line 1.*--encoding", {"encoding": "utf-16"}),
    "unknown header": (plain([("Who", "How", "Whom"), *FACTS]), "line 1.*--header", {"header": True}),
    "labels": (
        written([(*HEADER, "label"), *((*fact, 1) for fact in FACTS)]),
        "'label'.*--columns",
        {"columns": "head,relation,tail,skip"},
    ),
    "two heads": (
        written([("from", "source", "rel", "to"), *((fact[0], "x", *fact[1:]) for fact in FACTS)]),
        "line 1.*could be the head",
        {"columns": "head=From,relation=rel,tail=to"},
    ),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path, case):
    content, message, option = AMBIGUOUS[case]
    with pytest.raises(UserError, match=f"facts.txt.*{message}"):
        read(tmp_path / "facts.txt", content)
    assert named_facts(read(tmp_path / "facts.txt", content, **option)) == set(FACTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a\tr\tb\n\nb\tr\nc\tr\td\n", "line 3: expected 3 columns.*found 2"),
        ("a.txt", "a\tr\nb\tr\tc\nc\tr\td\n", "line 1: expected 3 columns.*found 2"),
        ("a.csv", "a,r,b\nb,r,c\nc,r,Paris, France\n", "line 3: expected 3 columns.*found 4"),
        ("a.csv", 'h,r,t,note\na,r,b,"x\ny"\nb,,c,z\n', "line 4: the relation is empty"),
        ("a.csv", 'a,r,b\nb,r,"c\nd,r,e"\n', "line 2: the tail runs over lines"),
        ("a.txt", "a\tr\tb\na\tr\t" + "x" * 200_000, "line 2.*longer than the limit"),
        ("a.csv", "Ada Lovelace,Bob Smith\nCy Young,Di Ross\n", "line 1: expected 3 columns.*found 2"),
        ("a.csv", "a,r,b\nb,r,c\nhead,relation,tail\nc,r,d\n", "line 3: this looks like a header"),
        ("a.txt", "", "no training facts"),
        ("a.txt.gz", gzip.compress(b"a\tr\tb\n" * 99)[:-9], "cannot be read"),
        ("a.jsonl", '["a","r","b"]\n{oops\n', "line 2: not a JSON value"),
        ("a.jsonl", '{"h":"a","r":"r","t":"b"}\n{"h":"a","r":"r"}\n', "line 2: the tail is empty"),
        ("a.nt", "<x:a> <x:r> <x:b> .\n<x:a> <x:r> .\n", "line 2"),
        (
            "a.parquet",
            pd.DataFrame({"head": [1.5], "relation": ["r"], "tail": [2.5]}).to_parquet(),
            "text or whole numbers",
        ),
        ("a.xlsx", "", "Save it as CSV"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_reported_with_its_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


def test_columns_may_come_in_any_order(tmp_path):
    data = read(tmp_path / "a.txt", plain((t, "x", h, r) for h, r, t in FACTS), columns="tail,skip,head,relation")
    assert named_facts(data) == set(FACTS)


def test_a_relation_in_the_last_column_is_not_taken_for_the_tail(tmp_path):
    content = plain((f"e{i}", f"e{i + 1}", f"r{i % 2}") for i in range(30))
    with pytest.raises(UserError, match=r"may not be the relation.*--columns"):
        read(tmp_path / "a.txt", content)
    assert read(tmp_path / "a.txt", content, columns="head,tail,relation").relations.ids == ["r0", "r1"]


def test_a_fact_of_single_letters_is_not_taken_for_a_header(tmp_path):
    assert named_facts(read(tmp_path / "a.txt", "a r b\ns r t\n")) == {("a", "r", "b"), ("s", "r", "t")}


def test_columns_that_contradict_the_header_are_refused(tmp_path):
    with pytest.raises(UserError, match="line 1: the header head,relation,tail disagrees"):
        read(tmp_path / "a.csv", written([HEADER, *FACTS]), columns="tail,relation,head")


def test_ntriples_labels_become_names_and_other_literals_are_left_out(tmp_path):
    content = (
        '<x:a> <x:r> _:b .\n<x:a> <http://www.w3.org/2000/01/rdf-schema#label> "Z\\u00F6e"@en .\n<x:a> <x:age> "7" .\n'
    )
    data = read(tmp_path / "a.nt", content)
    assert named_facts(data) == {("x:a", "x:r", "_:b")}
    assert data.entities.names == ["_:b", "Zöe"]
    assert "left out 1 statements" in data.notes[0]


def test_openke_puts_the_tail_before_the_relation(tmp_path):
    (tmp_path / "train2id.txt").write_text("2\n0 1 0\n1 2 1\n")
    (tmp_path / "entity2id.txt").write_text("3\nNew York\t0\nb\t1\nc\t2\n")
    (tmp_path / "relation2id.txt").write_text("2\nr\t0\ns\t1\n")
    assert named_facts(load(tmp_path, DataSettings())) == {("New York", "r", "b"), ("b", "s", "c")}
    (tmp_path / "train2id.txt").write_text("3\n0 1 0\n")
    with pytest.raises(UserError, match="the count is 3, but 1"):
        load(tmp_path, DataSettings())


@pytest.mark.parametrize(
    "content",
    [
        'a\tdog, "man\'s friend"\nb\tZ\\u00f6e',
        '\ufeffid\tname\r\n\r\na\t"dog, ""man\'s friend"""\r\nb\tZöe\r\n',
        'a;dog, "man\'s friend"\nb;Zöe\n',
        'a,"dog, ""man\'s friend"""\nb,Zöe\n',
    ],
)
def test_names(tmp_path, content):
    (tmp_path / "entity2text.txt").write_text(content, "utf-8")
    assert read(tmp_path / "facts.txt", "a\tr\tb\nb\tr\tc\n").entities.names == ['dog, "man\'s friend"', "Zöe", "c"]
