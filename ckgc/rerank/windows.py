"""The candidates that a reranker sees, and what a reranker is."""

from dataclasses import dataclass
from typing import Protocol

from ckgc.arrays import Flags, Floats, Ids


@dataclass(frozen=True)
class Windows:
    queries: Ids
    """[n, 2]: entity, directed relation."""
    sessions: Ids
    """[n]: the session that each query belongs to."""
    candidates: Ids
    """[n, k]: the retriever's best in its order, then any that the reranker proposed; −1 is an empty place."""
    scores: Floats
    """[n, k]: the retriever's; −∞ in an empty place."""

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: Ids | Flags | slice) -> "Windows":
        return Windows(self.queries[rows], self.sessions[rows], self.candidates[rows], self.scores[rows])


class Reranker(Protocol):
    @property
    def retrieved(self) -> int:
        """How many of the retriever's candidates `rescore` wants to see."""

    def propose(self, queries: Ids) -> Ids | None:
        """[n, m]: further candidates for the window, wherever the retriever ranks them."""

    def rescore(self, windows: Windows) -> Floats:
        """[n, k]: new scores, with −∞ for the candidates that it leaves behind the window."""
