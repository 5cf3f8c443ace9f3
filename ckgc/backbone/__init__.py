"""The frozen causal language model: loading it, fitting it in memory, and running prompts that share prefixes."""
