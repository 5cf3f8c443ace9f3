import logging
import shutil
from contextlib import contextmanager

import huggingface_hub
import pytest

from ckgc import UserError
from ckgc.backbone import download
from tests.support import DEMO, QUICK, lora_settings, refusal, sets


def test_a_model_that_cannot_be_had_says_what_to_do():
    with pytest.raises(UserError, match=r"--set guidance\.embedder=FOLDER"):
        download.fetch("nobody/nothing", setting="guidance.embedder")
    with pytest.raises(UserError, match=r"backbone\.model is \./models/mine, and there is no such folder"):
        download.fetch("./models/mine")


def test_a_proxy_that_refuses_is_a_message_too(monkeypatch):
    class ProxyError(Exception):
        pass

    def refuse(*arguments, **options):
        raise ProxyError("407 Proxy Authentication Required")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(UserError, match="cannot be downloaded: 407 Proxy"):
        download.fetch("some/model")


def test_the_hubs_bytes_move_one_bar_forwards(tiny_lm, monkeypatch, caplog, capsys):
    def snapshot(model, tqdm_class, **options):
        files, received, written = (tqdm_class(total=100, unit=unit, mininterval=0) for unit in ("it", "B", "B"))
        for bar, count in ((files, 1), (received, 60), (written, 30), (written, 70)):
            bar.update(count)
        return tiny_lm()

    shown = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(download, "busy", contextmanager(lambda _: iter([lambda *progress: shown.append(progress)])))
    monkeypatch.setattr(logging.getLogger("ckgc"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("ckgc"), "propagate", False)
    tiny_lm()
    capsys.readouterr()
    with caplog.at_level(logging.INFO, "ckgc"):
        assert str(download.fetch("some/model")) == tiny_lm()
    assert shown == [(60, 100), (100, 100)]
    assert caplog.messages == ["Downloading some/model, once."]
    assert capsys.readouterr().err == ""


def test_missing_weights_are_found_before_anything_trains(tiny_lm, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_lm(), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setattr("ckgc.course.learn_session", lambda *_: pytest.fail("It trained."))
    values = QUICK | lora_settings(folder)
    assert "no safetensors weights" in refusal("train", DEMO, "--out", tmp_path / "run", *sets(values))
