"""A reranker that looks at the kept graph: relation paths, and what similar entities have."""
