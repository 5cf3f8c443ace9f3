import io
from importlib import metadata

import pytest
from rich.console import Console

from ckgc import terminal
from ckgc.sweep.display import leaderboard
from ckgc.sweep.sampling import Sampler
from ckgc.sweep.space import load_space
from tests.ray_support import wait_for
from tests.support import ckgc


@pytest.fixture
def screen(monkeypatch):
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=80)
    monkeypatch.setattr(terminal, "console", console)
    return console


def test_the_version_and_the_short_help():
    assert ckgc("--version").stdout == f"ckgc {metadata.version('ckgc')}\n"
    assert "First steps" in ckgc("-h").stdout
    for group in ([], ["data"]):
        assert "...\n" not in ckgc(*group, "-h").stdout.partition("Commands:")[2]


def test_a_bar_shows_its_share_and_a_files_name_as_text(screen):
    with terminal.shown():
        for step in terminal.track(range(4), "Reading [red]facts[/x].csv"):
            if step == 3:
                with terminal.busy("Inner work"):
                    pass
    assert all(part in screen.file.getvalue() for part in ("Reading [red]facts[/x].csv", "75%", "Inner work"))


def test_a_log_gets_a_line_about_long_work(monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(terminal, "console", Console(file=log, force_terminal=False))
    monkeypatch.setattr(terminal, "REMINDER_SECONDS", 0.01)
    with terminal.shown(), terminal.busy("Sweeping"), terminal.busy("Ranking") as advance:
        advance(1, 4)
        wait_for(lambda: "25%" in log.getvalue())
    assert " Sweeping, Ranking 25%\n" in log.getvalue()


def test_the_default_sweeps_table_fits_80_columns_and_shows_trials_that_have_not_reported(screen):
    trials = Sampler(load_space("demo", {}, {}), "cpu").plan()
    trials[0].status = "running"
    trials[1].status, trials[1].steps = "finished", [{"seeds": [{"mrr": 0.2}, {"mrr": 0.4}]}] * 3
    screen.print(leaderboard(trials))
    _header, _rule, finished, running, caption = screen.file.getvalue().splitlines()
    assert finished.split()[-5:] == ["finished", "3", "0.3000", "±", "0.1414"]
    assert running.split()[-3:] == ["running", "0", "–"]
    assert caption.strip() == "1 running, 1 finished, 2 waiting"
