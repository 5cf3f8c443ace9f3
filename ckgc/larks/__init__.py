"""LarKS: what the backbone knows of entities and relations, as guidance for the retriever."""
