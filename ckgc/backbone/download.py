"""A model's folder, from the disk or the hub."""

import io
import logging
from pathlib import Path
from typing import Any

import huggingface_hub
from tqdm import tqdm

from ckgc.errors import UserError
from ckgc.terminal import busy

log = logging.getLogger(__name__)

SMALL_FILES = ["*.json", "*.txt", "*.model"]


def fetch(model: str, weights: bool = True, setting: str = "backbone.model") -> Path:
    """The model's folder, downloaded unless it is local or cached. `setting` is where the user named it."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if model.startswith((".", "/", "~")):
            raise UserError(f"{setting} is {model}, and there is no such folder.")
        try:
            folder = _snapshot(model, weights)
        except Exception as error:  # The hub lets through those of its HTTP library, which differs by version.
            cause = (str(error) or type(error).__name__).splitlines()[0].removeprefix("Got: ")
            raise UserError(
                f"The model {model} is not a folder, and cannot be downloaded: {cause}\n"
                f"Check its name and your connection, or download it elsewhere and use --set {setting}=FOLDER."
            ) from None
    if weights and not any(folder.glob("*.safetensors")):
        raise UserError(f"{model} has no safetensors weights. Pickled weights are not loaded.")
    return folder


def _snapshot(model: str, weights: bool) -> Path:
    with busy(f"Fetching {model}") as advance:
        received = 0

        class Bytes(tqdm):
            """The hub reports progress only to tqdm, in several bars."""

            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

            def display(self, *arguments: Any, **options: Any) -> None:
                nonlocal received
                if weights and self.unit == "B" and self.n > received:
                    if not received:
                        log.info("Downloading %s, once.", model)
                    received = self.n
                    advance(received, self.total)

        patterns = [*SMALL_FILES, *(["model*.safetensors"] if weights else [])]
        return Path(
            huggingface_hub.snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"], tqdm_class=Bytes)
        )
