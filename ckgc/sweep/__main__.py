import sys

from ckgc.cli import app

app(["sweep", *sys.argv[1:]], prog_name="ckgc")
