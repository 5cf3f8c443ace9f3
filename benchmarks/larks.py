"""Elicitation beside the plain way, and how much the restricted Jacobian leaves out."""

from functools import partial

import numpy as np
import torch
import typer

from benchmarks.timing import seconds, show
from ckgc.backbone.loading import load_backbone
from ckgc.backbone.model import Backbone
from ckgc.data.load import load
from ckgc.data.settings import DataSettings
from ckgc.hardware import default_device, tune_process
from ckgc.larks.distraction import DISTRACTIONS, Example, Located
from ckgc.larks.elicitation import principal_directions
from ckgc.larks.jacobians import linearise
from ckgc.larks.relations import PROMPTS_PER_PASS
from ckgc.larks.states import entity_states, located
from ckgc.larks.templates import from_words
from ckgc.settings import BackboneSettings, GuidanceSettings

SETTINGS = GuidanceSettings()


@torch.no_grad()
def plain_states(backbone: Backbone, names: list[str]) -> None:
    prompts = sorted(backbone.encode([f"{name} is a" for name in names]), key=len)
    for start in range(0, len(prompts), 128):
        tokens, mask = backbone.padded(prompts[start : start + 128], "right")
        backbone.model.base_model(tokens, attention_mask=mask, output_hidden_states=True, use_cache=False)


def plain_jacobian(backbone: Backbone, prompt: Located) -> torch.Tensor:
    tokens = torch.tensor([prompt[0]], device=backbone.device)
    at_subject = (torch.arange(tokens.shape[1], device=backbone.device) == prompt[1])[:, None]

    def final(shift: torch.Tensor) -> torch.Tensor:
        with backbone.intercepted(SETTINGS.layer, lambda hidden: hidden + at_subject * shift):
            return backbone.model.base_model(tokens, use_cache=False).last_hidden_state[0, -1]

    unmoved = torch.zeros(backbone.width, dtype=backbone.dtype, device=backbone.device)
    return torch.autograd.functional.jacobian(final, unmoved).float().cpu()


def main(model: str | None = None, data: str = "FB_CKGE", entities: int = 1024) -> None:
    tune_process()
    backbone, dataset = load_backbone(BackboneSettings(model=model), default_device()), load(data, DataSettings())
    random, names = np.random.default_rng(0), dataset.entities.names
    sample = [names[entity] for entity in random.permutation(len(names))[:entities]]
    states = entity_states(backbone, sample, SETTINGS.layer)
    ours = seconds(partial(entity_states, backbone, sample, SETTINGS.layer))
    plain = seconds(partial(plain_states, backbone, sample))
    rows: list[list[object]] = [[f"{len(sample)} entity states", ours, plain, plain / ours]]

    centred = states - states.mean(0)
    basis = principal_directions(centred, SETTINGS.rank)
    facts = random.permutation(dataset.sessions[0].train)[:PROMPTS_PER_PASS]
    examples = [
        Example(names[head], names[tail], from_words(dataset.relations.names[relation], False))
        for head, relation, tail in facts
    ]
    prompts = located(backbone, [example.prompt(DISTRACTIONS[1]) for example in examples])
    exact: list[torch.Tensor] = []
    plain = seconds(lambda: exact.append(plain_jacobian(backbone, prompts[0])))
    for label, directions, some in (("restricted", basis, prompts), ("exact", torch.eye(backbone.width), prompts[:1])):
        ours = seconds(partial(linearise, backbone, some, SETTINGS.layer, directions)) / len(some)
        rows.append([f"one fact's Jacobian, {label}", ours, plain, plain / ours])
    show(backbone.name, ["", "ckgc, s", "plain, s", "ratio"], rows)

    moves, errors = centred @ exact[0].T, []
    for rank in (SETTINGS.rank, 128):
        basis = principal_directions(centred, rank)
        restricted = centred @ basis.T @ linearise(backbone, prompts[:1], SETTINGS.layer, basis).slopes[0]
        errors.append([rank, float((restricted - moves).norm() / moves.norm())])
    show("The restricted map's error in J (s − mean), over the entity states", ["rank", "relative error"], errors)


if __name__ == "__main__":
    typer.run(main)
