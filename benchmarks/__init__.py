"""Each module is a command, `python -m benchmarks.NAME`, that prints ratios from one run. Use an idle machine."""
