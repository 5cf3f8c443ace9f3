from ckgc.retrieve.hooks import Strategy


class Snapshot(Strategy):
    """New weights, new facts: the lower bound."""

    starts_afresh = True
