"""Finding an entity or a relation by its id or its name."""

import difflib
import unicodedata
from collections import defaultdict
from functools import cached_property

from ckgc.data.dataset import Vocabulary
from ckgc.errors import UserError

LISTED = 20
SUGGESTED = 5
MOST_COMPARED = 50_000


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold()


class Lookup:
    """An exact id wins. Anything else must match one id or name, in any letter case."""

    def __init__(self, vocabulary: Vocabulary, kind: str) -> None:
        self.vocabulary, self.kind = vocabulary, kind
        self._by_id = {identity: number for number, identity in enumerate(vocabulary.ids)}

    @cached_property
    def _by_text(self) -> dict[str, set[int]]:
        found = defaultdict(set)
        for texts in (self.vocabulary.ids, self.vocabulary.names):
            for number, text in enumerate(texts):
                found[_folded(text)].add(number)
        return dict(found)

    def find(self, text: str) -> int:
        if text in self._by_id:
            return self._by_id[text]
        matches = sorted(self._by_text.get(_folded(text), ()))
        if len(matches) == 1:
            return matches[0]
        if matches:
            more = f", and {len(matches) - LISTED} more" if len(matches) > LISTED else ""
            raise UserError(
                f"The {self.kind} {text!r} is ambiguous. Give one of these ids: {self._listed(matches[:LISTED])}{more}."
            )
        near = self._near(_folded(text))
        raise UserError(f"Unknown {self.kind} {text!r}." + (f" Did you mean: {self._listed(near)}?" if near else ""))

    def _near(self, text: str) -> list[int]:
        containing = sorted(
            (known for known in self._by_text if text in known),
            key=lambda known: (known.find(text), known.find(","), len(known)),
        )
        similar_length = [known for known in self._by_text if abs(len(known) - len(text)) <= 3]
        similar_length.sort(key=lambda known: known[:2] != text[:2])
        close = difflib.get_close_matches(text, similar_length[:MOST_COMPARED], SUGGESTED, cutoff=0.7)
        numbers = (number for known in containing[:SUGGESTED] + close for number in sorted(self._by_text[known]))
        return list(dict.fromkeys(numbers))[:SUGGESTED]

    def _listed(self, numbers: list[int]) -> str:
        ids, names = self.vocabulary.ids, self.vocabulary.names
        return ", ".join(
            ids[number] + (f" ({names[number]})" if names[number] != ids[number] else "") for number in numbers
        )
