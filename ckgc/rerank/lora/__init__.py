"""Schema-LoRA and Session-LoRA: a language model judges each candidate."""
