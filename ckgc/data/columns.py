"""Which column of a table is the head, the relation, the tail and the time."""

import re
from collections.abc import Sequence

from ckgc.errors import UserError, did_you_mean

FACT = ("head", "relation", "tail")
HEADERS = {
    "head": {"head", "h", "subject", "subj", "s", "source", "src", "from", "entity1", "e1", "node1"},
    "relation": {"relation", "rel", "r", "predicate", "pred", "p", "property", "relationship", "edge", "type"},
    "tail": {"tail", "t", "object", "obj", "o", "target", "dst", "to", "entity2", "e2", "node2"},
    "time": {"time", "date", "timestamp", "datetime", "year", "ts", "when", "createdat", "addedat"},
}
HOW = (
    "Say what the columns are with --columns: in order, as in head,relation,tail,time "
    "(skip for one to ignore), or by header, as in head=From,relation=Link,tail=To."
)

Positions = dict[str, int]


def plain(header: str) -> str:
    """A header without its case, punctuation, and a closing word such as "id"."""
    return re.sub(r"(?<=.)(id|entity|name|type)$", "", re.sub(r"[\W_]", "", header.casefold()))


def from_header(header: Sequence[str], columns: str | None) -> Positions | None:
    """The roles' positions if this row is a header, and else None."""
    if columns and "=" in columns:
        cells = [cell.strip().casefold() for cell in header]
        wanted = {role: name.casefold() for role, name in _pairs(columns)}
        if not set(wanted.values()) <= set(cells):
            return None
        return {role: cells.index(name) for role, name in wanted.items()}
    found = {role: [i for i, cell in enumerate(header) if plain(cell) in words] for role, words in HEADERS.items()}
    for role, matches in found.items():
        # The role's own name beats a synonym: `source` is no head where there is a `head`.
        found[role] = [i for i in matches if header[i].strip().casefold() == role] or matches
    if not all(found[role] for role in FACT):
        return None
    if columns:
        positions = in_order(columns)
        if any(positions[role] not in found[role] for role in FACT):
            raise UserError(f"the header {','.join(header)} disagrees with the columns {columns}. {HOW}")
        return positions
    for role in FACT:
        if len(found[role]) > 1:
            raise UserError(
                f"both {header[found[role][0]]!r} and {header[found[role][1]]!r} could be the {role}. {HOW}"
            )
    return {role: matches[0] for role, matches in found.items() if len(matches) == 1}


def in_order(columns: str) -> Positions:
    return {role: position for position, role in enumerate(_roles(columns)) if role != "skip"}


def check_option(columns: str) -> None:
    roles = [role for role, _ in _pairs(columns)] if "=" in columns else _roles(columns)
    known = [*HEADERS, "skip"]
    for role in roles:
        if role not in known:
            raise ValueError(f"{role!r} is not a role. {did_you_mean(role, known)} {HOW}")
    if any(roles.count(role) != 1 for role in FACT):
        raise ValueError("head, relation and tail must each be named once")


def _roles(columns: str) -> list[str]:
    return [role.strip().lower() for role in columns.split(",")]


def _pairs(columns: str) -> list[tuple[str, str]]:
    parts = (pair.partition("=") for pair in columns.split(","))
    return [(role.strip().lower(), name.strip()) for role, _, name in parts]
