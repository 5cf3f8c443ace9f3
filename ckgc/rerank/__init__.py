"""Second-stage models that reorder the retriever's best candidates."""
