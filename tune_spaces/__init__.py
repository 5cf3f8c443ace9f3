"""Search spaces that ship with ckgc, one YAML file each."""
