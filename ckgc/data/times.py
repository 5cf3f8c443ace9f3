"""A column of times, however they are spelled, as long as only one reading fits them all."""

import re
from datetime import datetime

import numpy as np
import pandas as pd
from dateutil import parser

from ckgc.data.source import Source
from ckgc.errors import UserError

_NUMERIC_DATE = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{2}|\d{4})\b"
EPOCH_UNITS = {9: "s", 10: "s", 12: "ms", 13: "ms"}


def parse_times(source: Source, date_format: str | None) -> pd.Series:
    """Each fact's time: a timestamp, or a plain number where the column only counts."""
    encoded = source.facts["time"].combine_chunks().dictionary_encode()
    texts, slots = pd.Series(encoded.dictionary.to_pylist(), dtype="str"), encoded.indices.to_numpy()

    def where(position: int) -> str:
        return f"{source.name}, line {source.facts['line'][int(np.argmax(slots == position))]}"

    if date_format:
        try:
            times = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
        except ValueError as error:
            raise UserError(f"--date-format {date_format}: {error}") from None
    elif texts.str.fullmatch(r"-?\d+(\.\d+)?").all():
        times = _from_numbers(texts)
    else:
        times = pd.to_datetime(texts.where(texts.str.match(r"\d{4}")), format="ISO8601", errors="coerce", utc=True)
        parts = texts.str.extract(_NUMERIC_DATE).astype(float)
        day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
        unclear = (parts[0] != parts[1]) & parts[0].notna()
        if day_first == month_first and unclear.any():
            raise UserError(
                f"{where(unclear.argmax())}: {texts[unclear.argmax()]!r} could have the day or the month first. "
                "Say which, as in --date-format %d/%m/%Y or --date-format %m/%d/%Y."
            )
        others = texts[times.isna()].map(lambda text: _written_date(text, day_first))
        times = times.fillna(pd.to_datetime(others, utc=True))
    if times.isna().any():
        position = int(times.isna().argmax())
        raise UserError(
            f"{where(position)}: {texts[position]!r} is not a time. Mend it, or give its form with --date-format."
        )
    return times.take(slots).reset_index(drop=True)


def _from_numbers(texts: pd.Series) -> pd.Series:
    digits = set(texts.str.partition(".")[0].str.len())
    units = {EPOCH_UNITS.get(count) for count in digits}
    if len(units) == 1 and None not in units:
        return pd.to_datetime(texts.astype(float), unit=units.pop(), utc=True)
    if digits in ({4}, {8}):
        dates = pd.to_datetime(texts, format="%Y" if digits == {4} else "%Y%m%d", errors="coerce", utc=True)
        if dates.notna().all():
            return dates
    return texts.astype(float)


def _written_date(text: str, day_first: bool) -> object:
    """None unless the text has a year: the parser would fill in the present one."""
    day_first = day_first and re.match(_NUMERIC_DATE, text) is not None
    try:
        first, second = (parser.parse(text, dayfirst=day_first, default=datetime(year, 1, 1)) for year in (2000, 2004))
    except (ValueError, OverflowError):
        return None
    return first if first == second else None
