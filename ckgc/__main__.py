from ckgc.cli import app

app(prog_name="ckgc")
