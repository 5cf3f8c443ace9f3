"""Exceptions that mean "the input is wrong", as opposed to "ckgc is wrong"."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that the user can mend. Commands print its message and exit with status 2."""


class DivergedError(UserError):
    """A loss or a score is not finite."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or all of them when none is near."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {choices[nearest[0]]}?" if nearest else f"Choose from: {', '.join(choices.values())}."
