"""Digests of plain values and arrays: fingerprints, cache keys and seeds."""

import hashlib
import json

import numpy as np


def digest(*values: object) -> str:
    """A hex digest of arrays and JSON values that is the same in every process."""
    sha = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            sha.update(f"{value.dtype}{value.shape}".encode())
            sha.update(np.ascontiguousarray(value).data)
        else:
            sha.update(json.dumps(value, sort_keys=True).encode() + b"\0")
    return sha.hexdigest()[:32]


def seed_for(*purpose: object) -> int:
    """A seed that depends on its purpose alone, such as (seed, session, stage)."""
    return int(digest(*purpose)[:15], 16)


def random_for(*purpose: object) -> np.random.Generator:
    return np.random.default_rng(seed_for(*purpose))
