"""What a column's name suggests that it holds. The values have the last word."""

import re

from .layout import name_key

_CLOCK_NAMES = {"date", "datetime", "timestamp", "time", "ds", "t", "step", "period"}
_UNITS = {
    "year": "jahr année annee año ano anno jaar år rok yr",
    "quarter": "quartal trimestre kwartaal qtr",
    "month": "monat mois mes mês mese maand",
    "week": "woche semaine semana settimana kw",
    "day": "jour día dia giorno dag",
    "hour": "stunde heure hora uur",
    "minute": "minuto",
}
_UNIT_OF = {name: unit for unit, names in _UNITS.items() for name in (unit, *names.split())}
_INDEX_NAMES = {"rownames", "row", "index", "id", "#", "no", "no.", "unnamed:0"}
_TIME_WORDS = {"date", "datum", "fecha", "time", "timestamp", "zeit", "unix", "epoch", *_UNIT_OF}
_KEY_WORDS = re.compile(
    "id|series|ticker|symbol|station|site|location|city|country|region|store|shop|product|item|sku|"
    "machine|device|sensor|subject|patient|participant|customer|user|animal|firm|company|"
    "trajectory|replicate"
)


def _words(label: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold())


def calendar_unit(label: str) -> str | None:
    """The unit, from "year" to "minute", that the whole name stands for."""
    return _UNIT_OF.get(name_key(label))


def has_time_name(label: str) -> bool:
    """Whether the whole name is one that people give to times."""
    return name_key(label) in _CLOCK_NAMES or name_key(label) in _UNITS.keys() - {"minute"}


def mentions_time(label: str) -> bool:
    """Whether a word of the name speaks of time, as in "Fiscal Year" or "Time (ps)"."""
    return has_time_name(label) or not _TIME_WORDS.isdisjoint(_words(label))


def has_bookkeeping_name(label: str) -> bool:
    """Whether the name is one that people give to times and row numbers."""
    return has_time_name(label) or name_key(label) in _INDEX_NAMES


def has_key_name(label: str) -> bool:
    """Whether the name is one that people give to the column that tells series apart."""
    words = [word for word in _words(label) if word not in ("name", "code", "no", "number")]
    return bool(words) and _KEY_WORDS.fullmatch(words[-1]) is not None
