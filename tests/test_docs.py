"""The manual's examples, run as written."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import settings_page
from ckgc.sweep.space import load_space, shipped
from tests.support import DEMO, QUICK, ckgc, ckgc_json, named_facts, sets, small_demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    facts = pd.DataFrame(sorted(named_facts(small_demo())), columns=["head", "relation", "tail"]).replace(
        "e1", "Ada Lovelace"
    )
    facts = facts.sample(frac=1, random_state=0).assign(date=pd.date_range("2026-01-01", "2026-03-07", len(facts)).date)
    facts[:-100].to_csv("facts.csv", index=False)
    facts[-100:].to_csv("next-week.csv", index=False)


def test_the_week_in_commands(users_files):
    for line in blocks("data.md", "sh")[0].splitlines():
        result = ckgc(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.stderr)
    assert Path("embeddings/entities.npy").exists()


@pytest.mark.parametrize("page", ["data.md", "sweeps.md"])
def test_the_python_examples(users_files, page):
    subprocess.run([sys.executable, "-c", blocks(page, "python")[0]], check=True)


def test_the_example_space(tmp_path):
    (tmp_path / "space.yaml").write_text(blocks("sweeps.md", "yaml")[0], "utf-8")
    assert len(load_space(tmp_path / "space.yaml", {}, {}).groups) == 2


def test_the_example_strategy(tmp_path, monkeypatch):
    (tmp_path / "my_package.py").write_text(blocks("architecture.md", "python")[0])
    (tmp_path / "my_package-1.dist-info").mkdir()
    (tmp_path / "my_package-1.dist-info/METADATA").write_text("Name: my-package\nVersion: 1\n")
    (tmp_path / "my_package-1.dist-info/entry_points.txt").write_text(
        blocks("architecture.md", "toml")[0].replace("project.entry-points.", "").replace('"', "")
    )
    monkeypatch.syspath_prepend(tmp_path)
    free, held = (
        ckgc_json(
            "train",
            DEMO,
            "--out",
            tmp_path / str(weight),
            *sets(QUICK | {"strategy.name": "anchor", "strategy.weight": weight}),
        )
        for weight in (0, 100)
    )
    assert free["matrix"][0] == held["matrix"][0] and free["matrix"][1] != held["matrix"][1]


def test_the_page_of_settings_is_current():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.page()


def test_every_shipped_space_is_listed():
    assert [name for name in shipped() if f"`{name}`" not in (ROOT / "docs/sweeps.md").read_text("utf-8")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text("utf-8")) if not (page.parent / link).exists()
    ] == []
