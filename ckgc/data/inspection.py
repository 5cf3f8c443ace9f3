"""What `ckgc data inspect` reports."""

from typing import Any

import numpy as np

from ckgc.data.dataset import SPLITS, Dataset


def inspection(data: Dataset) -> dict[str, Any]:
    notes = list(data.notes)
    trained = np.zeros(len(data.entities), bool)
    for number, session in enumerate(data.sessions):
        trained[session.train[:, ::2]] = True
        affected = sum(int((~trained[facts[:, ::2]]).any(1).sum()) for facts in (session.valid, session.test))
        if affected:
            untrained = session.entities - int(trained.sum())
            notes.append(
                f"Session {number}: {untrained:,} entities were never trained on; {affected:,} held-out facts have one."
            )
        if leaked := len(session.test) - len(data.held_out("test", number)):
            notes.append(
                f"Session {number}: {leaked:,} test facts overlap a later session, and are not evaluated from then on."
            )
    for vocabulary, kind, file in (
        (data.entities, "entities", "entity2text.txt"),
        (data.relations, "relations", "relation2text.txt"),
    ):
        if vocabulary.unnamed:
            notes.append(
                f"Missing names: {vocabulary.unnamed:,} of {len(vocabulary):,} {kind} have none in {file}, "
                "so their ids serve."
            )
    sessions = [
        {"entities": session.entities, "relations": session.relations}
        | {split: len(session.facts(split)) for split in SPLITS}
        for session in data.sessions
    ]
    return {"sessions": sessions, "notes": notes}
