"""The text that the LM judges."""

from dataclasses import dataclass

from ckgc.arrays import Ids
from ckgc.data.dataset import Dataset
from ckgc.settings import RerankerSettings

# The template of the Schema-/Session-LoRA paper, section 3.6.
_SCHEMA = (
    "Relation schema: {relation}. The head entity usually belongs to {heads}, "
    "and the tail entity usually belongs to {tails}. Query: Given "
)
_ASK = " entity? Answer: true or false."

TEMPLATES = {
    "paper": (
        (_SCHEMA + "head entity {entity} and relation {relation}, is ", " a plausible tail" + _ASK),
        (_SCHEMA + "relation {relation} and tail entity {entity}, is ", " a plausible head" + _ASK),
    ),
    "compact": (
        ("True or false?\nRelation: {relation}\nHead: {entity}\nTail: ", "?"),
        ("True or false?\nRelation: {relation}\nTail: {entity}\nHead: ", "?"),
    ),
}
"""For tail queries and head queries: the text before the candidate, and after it."""


@dataclass(frozen=True)
class Prompts:
    data: Dataset
    settings: RerankerSettings
    typical: Ids
    """[relations, 2]: a typical head and tail, which stand in for types."""

    def write(self, queries: Ids, candidates: Ids) -> list[str]:
        """A prompt for each candidate that is not −1, row by row."""
        prompts = []
        for (entity, directed), row in zip(queries.tolist(), candidates.tolist(), strict=True):
            relation, backwards = divmod(directed, 2)
            before, after = TEMPLATES[self.settings.prompt][backwards]
            heads, tails = map(self._kind, self.typical[relation] if relation < len(self.typical) else (-1, -1))
            name = self.data.relations.names[relation][: 2 * self.settings.max_name_length]
            opening = before.format(relation=name, entity=self._name(entity), heads=heads, tails=tails)
            prompts += [opening + self._name(candidate) + after for candidate in row if candidate >= 0]
        return prompts

    def _name(self, entity: int) -> str:
        return self.data.entities.names[entity][: self.settings.max_name_length].rstrip()

    def _kind(self, example: int) -> str:
        return f"the kind of {self._name(example).partition(',')[0]}" if example >= 0 else "any kind"
