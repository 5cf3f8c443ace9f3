"""Choosing the prompts that a relation's map is estimated on: ones where the LM gives the right object."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ckgc.backbone.model import Backbone
from ckgc.larks.states import located
from ckgc.larks.templates import Template
from ckgc.terminal import track

Located = tuple[list[int], int]
"""A prompt's tokens, and the position of the subject's last one."""

# What comes before the prompt: nothing, the answer as an instruction, the answer to be repeated.
DISTRACTIONS = ("", "Finish the next sentence with {object}. ", "{prompt} {object}. Once more: ")
CHUNK = 256


@dataclass(frozen=True)
class Example:
    subject: str
    object: str
    template: Template

    def prompt(self, distraction: str) -> tuple[str, str]:
        before, after = self.template
        lead = distraction.format(prompt=before + self.subject + after, object=self.object)
        return lead + before + self.subject, after


def choose_prompts(backbone: Backbone, examples: Sequence[Sequence[Example]], needed: int) -> list[list[Located]]:
    """For each relation, `needed` prompts from its examples.

    An example that the LM gets wrong is tried with each distraction, and then gives way to the next one.
    Only when they run out do wrong ones fill the gap.
    """
    right: list[list[Located]] = [[] for _ in examples]
    wrong: list[list[Located]] = [[] for _ in examples]
    unused = [list(each) for each in examples]
    while True:
        trying = [
            (relation, rest.pop(0))
            for relation, rest in enumerate(unused)
            for _ in range(min(needed - len(right[relation]), len(rest)))
        ]
        if not trying:
            return [(good + bad)[:needed] for good, bad in zip(right, wrong, strict=True)]
        for distraction in DISTRACTIONS:
            prompts = located(backbone, [example.prompt(distraction) for _, example in trying]) if trying else []
            completed = ["".join(example.prompt(distraction)) + " " + example.object for _, example in trying]
            correct = _predicts(backbone, prompts, completed)
            for (relation, _), prompt, is_right in zip(trying, prompts, correct, strict=True):
                if is_right or distraction == DISTRACTIONS[-1]:
                    (right if is_right else wrong)[relation].append(prompt)
            trying = [each for each, is_right in zip(trying, correct, strict=True) if not is_right]


@torch.no_grad()
def _predicts(backbone: Backbone, prompts: list[Located], completed: list[str]) -> list[bool]:
    """Whether the LM's next token is the one with which the completed text goes on."""
    correct = []
    for start in track(range(0, len(prompts), CHUNK), "Checking the LM's answers"):
        tokens = [prompt for prompt, _ in prompts[start : start + CHUNK]]
        states = backbone.states(backbone.pack(tokens))
        guesses = backbone.model.get_output_embeddings()(states.to(backbone.dtype)).argmax(1).tolist()
        wholes = located(backbone, [(text, "") for text in completed[start : start + CHUNK]])
        correct += [
            whole[len(prompt) :][:1] == [guess]
            for prompt, guess, (whole, _) in zip(tokens, guesses, wholes, strict=True)
        ]
    return correct
