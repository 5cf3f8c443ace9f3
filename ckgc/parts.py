"""The result of a stage as plain data: files by name, each either tensors or text. Never pickle."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

Tensors = dict[str, Tensor]
Parts = dict[str, Any]
"""A name that ends in `.safetensors` holds `Tensors`; any other holds a string."""

TENSORS = ".safetensors"


def _storable(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def write_folder(parts: Parts, folder: Path) -> None:
    for name, part in parts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(TENSORS):
            safetensors.torch.save_file(_storable(part), folder / name)
        else:
            (folder / name).write_text(part, "utf-8")


def read_folder(folder: Path) -> Parts:
    """Tensors are mapped from their files, so those that are never used cost nothing."""
    files = (path for path in sorted(folder.rglob("*")) if path.suffix in (TENSORS, ".json"))
    return {
        path.relative_to(folder).as_posix(): safetensors.torch.load_file(path)
        if path.suffix == TENSORS
        else path.read_text("utf-8")
        for path in files
    }


def to_bytes(parts: Parts) -> bytes:
    """All parts as one safetensors file, so that they can be stored in one atomic write."""
    tensors = {
        f"{name}:{key}": value for name, part in parts.items() if name.endswith(TENSORS) for key, value in part.items()
    }
    texts = {name: "" if name.endswith(TENSORS) else part for name, part in parts.items()}
    return safetensors.torch.save(_storable(tensors), metadata={"parts": json.dumps(texts)})


def from_bytes(blob: bytes) -> Parts:
    header = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
    texts = json.loads(header["__metadata__"]["parts"])
    parts: Parts = {name: {} if name.endswith(TENSORS) else text for name, text in texts.items()}
    for full_name, tensor in sorted(safetensors.torch.load(blob).items()):
        name, _, key = full_name.partition(":")
        parts[name][key] = tensor
    return parts
