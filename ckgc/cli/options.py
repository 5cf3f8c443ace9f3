"""Options that several commands share."""

from typing import Annotated, Any

import typer

from ckgc.errors import UserError

DATA_HELP = "A folder of sessions or splits, a file of facts, a benchmark's name, or demo."

Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A setting, as in retriever.dim=256. May be repeated."),
]
Columns = Annotated[
    str | None,
    typer.Option(metavar="ROLES", help="In order (tail,relation,head,skip) or by header (head=From,relation=Link,…)."),
]
Separator = Annotated[str | None, typer.Option(metavar="CHAR", help="One character, or tab. By default found.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether the first row is a header.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The text's encoding, if not UTF-8.")]


def settings_from(pairs: list[str] | None, **reading: Any) -> dict[str, Any]:
    """The `--set` pairs by key, with the reading options that were given as `data.*`."""
    values = {f"data.{name}": value for name, value in reading.items() if value is not None}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"--set {pair}: expected KEY=VALUE, as in --set strategy.beta=2.")
        values[key.strip()] = value
    return values
