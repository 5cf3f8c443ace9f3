"""Tables and plots from sweeps and runs. Only their JSON files are read."""
