from ckgc.retrieve.hooks import Strategy


class Finetune(Strategy):
    """Old weights, new facts, and nothing against forgetting."""
