import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from ckgc import journal, load_results, train
from ckgc.folder import Folder
from ckgc.journal import Trial
from ckgc.manifest import header
from ckgc.presets import resolve
from ckgc.report import statistics
from ckgc.report.tables import tables
from ckgc.sweep import summary
from ckgc.sweep.space import load_space
from tests.support import DEMO, QUICK, ckgc, ckgc_json, refusal

NASTY = "=1+1 <script>alert(1)</script> a_b % & | *x* [l](u) \\end{document} $ β 東"
SEARCH = ["strategy.beta", "strategy.lambda_h", "reranker.k_ret", "reranker.k_rerank"]


@pytest.fixture(scope="module")
def metrics(tmp_path_factory):
    return train(DEMO, tmp_path_factory.mktemp("run") / "run", settings=QUICK).metrics


def write_sweep(path, metrics, count=12, variants=("",)):
    """A journal with made-up figures, in which λ_h matters and β does not.

    Every third trial is pruned, and trial 1 fails.
    """
    folder, random, settings = Folder.at(path), np.random.default_rng(0), resolve().dotted()
    space = load_space(
        {
            "search": {key: {"randint": [1, 9]} for key in SEARCH[:2]}
            | {key: {"choice": [20, 40]} for key in SEARCH[2:]}
        },
        {},
        {},
    )
    data = {"towns": {"source": "towns", "fingerprint": "f" * 32, "sessions": 3}}
    folder.write_json("sweep.json", header() | {"space": space.model_dump(mode="json"), "data": data, "trials": count})
    trials = []
    for number in range(count):
        values = dict(
            zip(
                SEARCH,
                [int(random.integers(1, 9)), 1 + number % 4, 20 * (1 + number % 2), 20 * (1 + number // 6 % 2)],
                strict=True,
            )
        )
        trial = Trial(
            number,
            "towns",
            variants[number % len(variants)],
            values,
            settings,
            "pruned" if number % 3 == 2 else "finished",
        )
        for _ in range(2 if trial.status == "pruned" else 3):
            scores = 0.3 + 0.02 * values["strategy.lambda_h"] + random.normal(0, 0.002, 3)
            trial.steps.append(
                {
                    "seeds": [
                        dict.fromkeys(("mrr", "hits@1", "hits@3", "hits@10"), mrr) | {"seed": seed, "seconds": 1.0}
                        for seed, mrr in enumerate(scores)
                    ]
                }
            )
        if number == 1:
            trial.status, trial.error, trial.steps = "failed", f"Traceback\n{NASTY}", trial.steps[:1]
        trials.append(trial)
    for winner in journal.winners(trials):
        winner.tests = {
            str(seed): metrics | {"test": metrics["test"] | {"mrr": mrr}}
            for seed, mrr in enumerate(row["mrr"] for row in winner.steps[-1]["seeds"])
        }
    for trial in trials:
        journal.save(folder, trial)
    return path


def table(results, title):
    found = next(each for each in tables(results) if each.title.startswith(title))
    return pd.DataFrame([[cell.text for cell in row] for row in found.rows], columns=found.header), found


def test_the_leaderboard_matches_figures_worked_out_from_trials_csv(tmp_path, metrics):
    summary.write(Folder.at(write_sweep(tmp_path / "sweep", metrics)))
    rows = pd.read_csv(tmp_path / "sweep/trials.csv")
    final = rows[(rows.status == "finished") & (rows.session == 2)].pivot(
        index="trial", columns="seed", values="valid_mrr"
    )
    final = final.loc[final.mean(axis=1).sort_values(ascending=False).index]
    shown, whole = table(load_results(tmp_path / "sweep"), "Leaderboard")
    assert shown.Trial[: len(final)].tolist() == list(map(str, final.index))
    assert shown["Validation MRR"][: len(final)].tolist() == [
        f"{row.mean():.4f} ± {row.std():.4f}" for _, row in final.iterrows()
    ]
    close = 0
    for text, (_, row) in zip(shown["Against the best"][1:], final[1:].iterrows(), strict=False):
        low, high = stats.ttest_rel(row, final.iloc[0]).confidence_interval()
        close += low < 0 < high
        assert text == f"{(low + high) / 2:+.4f} [{low:+.4f}, {high:+.4f}]" + " ≈" * int(low < 0 < high)
    assert close and f"within noise of {close} other" in whole.note
    assert set(shown.Status[len(final) :]) == {"pruned after session 1", "failed after session 0"}
    assert set(shown["Validation MRR"][len(final) :]) == {"–"}


def test_ablations_are_differences_from_the_full_method_and_missing_seeds_show(tmp_path, metrics):
    path = write_sweep(tmp_path / "sweep", metrics, 4, ["full", "failing", "pruned", "other"])
    other = journal.read(Folder.at(path), 3)
    del other.tests["2"]
    journal.save(Folder.at(path), other)
    results = load_results(path)
    main, whole = table(results, "Test MRR, published")
    assert main.towns[1] == "failed" and main.towns[3].endswith("(2 of 3)")
    assert [row[1].bold for row in whole.rows] == [False, False, False, True]
    mrr = results.metrics.query("metric == 'test.mrr'").pivot(index="seed", columns="method", values="value")
    assert table(results, "Ablations")[0].towns[1].startswith(f"{(mrr.other - mrr.full).mean():+.4f} [")


def test_runs_merge_by_seed_and_other_samples_or_data_get_their_own_column(tmp_path):
    variations = {"a": {}, "b": {}, "c": {"strategy.name": "emr"}, "d": {"evaluation.max_queries": 5}}
    runs = [
        train(DEMO, tmp_path / name, settings=QUICK | values, seed=name == "b", sessions=1)
        for name, values in variations.items()
    ]
    runs.append(train(DEMO, tmp_path / "e", settings=QUICK, sessions=2))
    shown, _ = table(load_results(*(run.path for run in runs)), "Test MRR, published")
    assert shown.Method.tolist() == ["paal, complex", "emr, complex †"]
    assert [re.sub("data [0-9a-f]+", "data", title) for title in shown.columns[1:]] == [
        f"{DEMO} (data)",
        f"{DEMO} (data, 5 queries per session)",
        f"{DEMO} (data)",
    ]
    both = [run.metrics["test"]["mrr"] for run in runs[:2]]
    assert shown.iloc[0, 1].startswith(f"{np.mean(both):.4f} ± {np.std(both, ddof=1):.4f} (2)")


def test_importance_finds_the_parameter_that_matters():
    random = np.random.default_rng(0)
    values = pd.DataFrame(random.random((200, 2)))
    assert statistics.importance(values[0], values[0] ** 2) > 0.85
    assert statistics.importance(values[1], values[0] ** 2) < 0.05


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def nasty(tmp_path_factory, metrics):
    return write_sweep(tmp_path_factory.mktemp("nasty") / "sweep", metrics, variants=[NASTY])


def test_names_stay_text_in_html_markdown_and_csv(nasty):
    pages = [
        ckgc("report", nasty, "--format", "html").stdout,
        MarkdownIt("commonmark").enable("table").render(ckgc("report", nasty).stdout),
    ]
    for page in map(Page, pages):
        assert NASTY in page.texts
        assert not page.tags & {"script", "em"}
        assert all(link.startswith(("data:", "#")) for link in page.links)
    assert set(pd.read_csv(io.StringIO(ckgc("report", nasty, "--format", "csv").stdout)).method) == {f"'{NASTY}"}


def test_names_stay_text_in_latex(nasty, tmp_path):
    ckgc("report", nasty, "--out", tmp_path / "report.tex")
    text = (tmp_path / "report.tex").read_text()
    assert r"a\_b \% \& \textbar{}" in text and text.count(r"\end{document}") == 1
    assert "--overwrite" in refusal("report", nasty, "--out", tmp_path / "report.tex")
    if shutil.which("pdflatex"):
        subprocess.run(
            ["pdflatex", "-halt-on-error", "-no-shell-escape", "report.tex"],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )


def test_every_plot_is_written_as_pdf_and_png(nasty, tmp_path):
    assert ckgc_json("report", nasty, "--plots", tmp_path)["metrics"]
    names = {
        "mrr-by-session",
        "sessions",
        "asha",
        "beta-lambda-h",
        "retrieval-sizes",
        "importance",
        *(f"sensitivity-{key}" for key in SEARCH),
    }
    assert {file.name[3:] for file in tmp_path.iterdir()} == {
        f"{name}.{form}" for name in names for form in ("pdf", "png")
    }


def test_a_sweep_without_results_yet_and_a_folder_that_is_neither(tmp_path, metrics):
    assert (
        "No trial has reported yet"
        in ckgc("report", write_sweep(tmp_path / "new", metrics, 0), "--format", "html").stdout
    )
    assert "neither a sweep nor a run" in refusal("report", tmp_path)
