"""A generated graph of towns, with regularities to learn and a shift between sessions.

Each town has people, firms and clubs, and lies in a country with one language. Facts stay within
a town. Early sessions tie people to hubs (town, country, firm); later ones tie them to each other.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ckgc.arrays import Ids
from ckgc.data.dataset import Dataset
from ckgc.data.facts import Facts, distinct
from ckgc.data.growth import Growth
from ckgc.hashing import random_for
from ckgc.strict import Strict

TOWN_SIZE = 40
TOWNS_PER_COUNTRY = 4
SYLLABLES = np.array("ba del fi gor ha jun ka lo mer ni os pra ru sel tan vi".split(), object)

# The slots of a town's entities. The last two are shared by the towns of a country.
PERSON, FIRM, CLUB, TOWN, COUNTRY, LANGUAGE = (
    range(32), range(32, 35), range(35, 37), range(37, 38), range(38, 39), range(39, 40),
)  # fmt: skip

# name, head slots, tail slots, share of the draws, and how late in the graph's life it is common
RELATIONS = (
    ("lives in", PERSON, TOWN, 2, 0.0),
    ("is a citizen of", PERSON, COUNTRY, 2, 0.0),
    ("speaks", PERSON, LANGUAGE, 2, 0.2),
    ("works for", PERSON, FIRM, 2, 0.2),
    ("is based in", FIRM, TOWN, 0.3, 0.0),
    ("lies in", TOWN, COUNTRY, 0.1, 0.0),
    ("is a member of", PERSON, CLUB, 2, 0.6),
    ("is married to", PERSON, PERSON, 2, 0.5),
    ("works with", PERSON, PERSON, 8, 0.8),
    ("knows", PERSON, PERSON, 12, 1.0),
)


class DemoSize(Strict):
    """What may follow `demo:`, as in `demo:entities=5000,facts=40000`."""

    entities: int = Field(600, ge=TOWN_SIZE, le=10_000_000)
    facts: int | None = Field(None, ge=100, le=100_000_000, description="Eight per entity when unset.")
    sessions: int = Field(3, ge=1, le=1000)
    seed: int = 0


def generate(size: DemoSize, holdout: float) -> Dataset:
    random = random_for("demo", size.seed)
    towns = size.entities // TOWN_SIZE
    wanted = size.facts or 8 * size.entities
    facts = distinct(_draw_facts(random, towns, 3 * wanted))
    facts = facts[random.permutation(len(facts))[:wanted]]

    # Facts arrive in the order of their lateness: that of the relation, or of the later entity.
    arrival = random.random(towns * TOWN_SIZE) ** 3
    lateness = np.array([relation[4] for relation in RELATIONS])[facts[:, 1]]
    due = np.maximum(arrival[facts[:, ::2]].max(axis=1), (lateness + 2 * random.random(len(facts))) / 3)
    ids = pc.binary_join_element_wise("e", pa.array(np.arange(len(arrival))).cast(pa.string()), "")
    relation_names = [relation[0] for relation in RELATIONS]
    relation_ids = pa.array([name.replace(" ", "_") for name in relation_names])

    growth = Growth(Dataset(), holdout)
    for part in np.array_split(facts[np.argsort(due)], size.sessions):
        columns = {
            "head": ids.take(part[:, 0]),
            "relation": relation_ids.take(part[:, 1]),
            "tail": ids.take(part[:, 2]),
        }
        growth.add({"train": pa.table(columns)})
    dataset = growth.dataset
    return Dataset(
        dataset.sessions,
        dataset.entities.named(pa.table({"id": ids, "name": pa.array(_names(towns), pa.string())})),
        dataset.relations.named(pa.table({"id": relation_ids, "name": relation_names})),
    )


def _draw_facts(random: np.random.Generator, towns: int, count: int) -> Facts:
    total = sum(relation[3] for relation in RELATIONS)
    drawn = []
    for number, (name, head_slots, tail_slots, share, _) in enumerate(RELATIONS):
        size = int(count * share / total)
        town = random.integers(towns, size=size)
        head = random.integers(head_slots.start, head_slots.stop, size)
        if name == "is married to":
            tail = head ^ 1
        elif name == "works with":
            tail = (head + len(FIRM) * random.integers(1, 4, size) * random.choice([-1, 1], size)) % 30
        elif name == "knows":
            tail = (head + random.geometric(0.25, size) * random.choice([-1, 1], size)) % len(PERSON)
        else:
            tail = tail_slots.start + head % len(tail_slots)
        if tail_slots.start >= COUNTRY.start:
            tail -= town % TOWNS_PER_COUNTRY * TOWN_SIZE
        rows = np.stack([town * TOWN_SIZE + head, np.full(size, number), town * TOWN_SIZE + tail], axis=1)
        drawn.append(rows[head != tail])
    return np.concatenate(drawn)


def _words(numbers: Ids) -> np.ndarray:
    """A different pronounceable word for each number."""
    words = np.array([syllable.title() for syllable in SYLLABLES], object)[numbers % 16]
    words = words + SYLLABLES[(numbers // 16 + 5 * numbers) % 16]
    rest = numbers // 256
    while rest.any():
        words, rest = np.where(rest > 0, words + SYLLABLES[rest % 16], words), rest // 16
    return words


def _names(towns: int) -> np.ndarray:
    town = _words(np.arange(towns))[:, None]
    country = _words(np.arange(towns) // TOWNS_PER_COUNTRY + 128)[:, None]
    people = _words(np.arange(len(PERSON)) + 64) + " " + town + "son"
    places = town + np.array([" Mills", " Bank", " Motors", " Rowing Club", " Choir", "ton"], object)
    return np.concatenate([people, places, country + np.array(["land", "ish"], object)], axis=1).ravel()
