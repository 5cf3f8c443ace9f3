"""Prompt templates for each relation, written by the LM after the example of similar seed relations."""

import re
from collections.abc import Sequence

import torch

from ckgc.backbone.model import Backbone
from ckgc.larks.embedder import embed
from ckgc.settings import GuidanceSettings
from ckgc.terminal import track

Template = tuple[str, str]
"""The text before the subject, and the text from the subject up to the object."""

# Each seed's sentence from head to tail, and from tail to head. X is the subject and Y the object.
SEEDS = {
    "place of birth": ("X was born in Y", "X is the birthplace of Y"),
    "nationality": ("X is a citizen of Y", "X is the home country of Y"),
    "profession": ("X works as a Y", "X is the profession of Y"),
    "spouse": ("X is married to Y", "X is the spouse of Y"),
    "educated at": ("X studied at Y", "X is the school of Y"),
    "located in": ("X lies in Y", "X contains Y"),
    "language spoken": ("People in X speak Y", "X is spoken in Y"),
    "film director": ("X was directed by Y", "X is the director of Y"),
    "genre": ("The genre of X is Y", "A work in the X genre is Y"),
    "award received": ("X won the Y", "X was awarded to Y"),
    "member of team": ("X plays for Y", "A member of X is Y"),
    "founder of company": ("X was founded by Y", "X founded Y"),
    "hypernym": ("X is a kind of Y", "One kind of X is Y"),
    "has part": ("A part of X is Y", "X is a part of Y"),
    "causes": ("X leads to Y", "X is caused by Y"),
}
NEW_TOKENS = 12
BATCH = 32
MOST_WORDS = 6


def usable(sentence: str) -> Template | None:
    found = re.fullmatch(r"([\w ,']*?)\bX(\b[\w ,']*\w) Y\b.*", sentence.strip())
    return (found[1], found[2]) if found and not re.search(r"\b[XY]\b", found[1] + found[2]) else None


def from_words(name: str, backwards: bool) -> Template:
    words = " ".join(re.findall(r"[^\W_]+", name)[-MOST_WORDS:])
    return ("", f" is the {words} of") if backwards else (f"The {words} of ", " is")


def write_templates(backbone: Backbone, names: Sequence[str], settings: GuidanceSettings) -> list[list[Template]]:
    """N templates for each name forwards, then backwards. The N prompts show the examples in different orders."""
    seeds = list(SEEDS)
    vectors = embed(settings.embedder, [*seeds, *names], backbone.device)
    nearest = (vectors[len(seeds) :] @ vectors[: len(seeds)].T).topk(min(settings.examples, len(seeds))).indices
    asked, prompts = [], []
    for name, examples in zip(names, nearest, strict=True):
        for backwards in (False, True):
            for turn in range(settings.templates):
                shown = [seeds[index] for index in examples.flip(0).roll(turn)]
                lines = [f"{seed}: {SEEDS[seed][backwards]}" for seed in shown]
                asked.append((name, backwards, {usable(SEEDS[seed][backwards]) for seed in shown if seed != name}))
                prompts.append("\n".join([*lines, f"{name}:"]))
    templates = []
    for (name, backwards, copies), sentence in zip(asked, _continuations(backbone, prompts), strict=True):
        written = usable(sentence)
        templates.append(written if written and written not in copies else from_words(name, backwards))
    return [templates[start : start + settings.templates] for start in range(0, len(templates), settings.templates)]


@torch.no_grad()
def _continuations(backbone: Backbone, prompts: list[str]) -> list[str]:
    """The first line of each greedy continuation."""
    lines = []
    for start in track(range(0, len(prompts), BATCH), "Writing templates"):
        tokens, mask = backbone.padded(backbone.encode(prompts[start : start + BATCH]), "left")
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": backbone.tokenizer.separator}
        written = backbone.model.generate(tokens, attention_mask=mask, **options)[:, tokens.shape[1] :]
        lines += [backbone.tokenizer.decode(row).partition("\n")[0] for row in written.tolist()]
    return lines
