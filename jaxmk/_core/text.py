"""Users' text: showing it safely, and noticing one label under two spellings."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

# Controls, line breaks, overrides of the writing direction, and what XML cannot hold.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(value: object) -> str:
    """A value as text, with each control character written as its escape sequence."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(value))


def _spelling_key(label: object) -> str | Decimal:
    text = unicodedata.normalize("NFKC", str(label))
    text = " ".join("".join(c for c in text if unicodedata.category(c) != "Cf").split()).casefold()
    return Decimal(text) if re.fullmatch(r"[-+]?\d+(\.\d*)?", text) else text


def warn_of_spellings(labels: Iterable[object], things: str = "states") -> None:
    """Report distinct labels that differ only in case, spaces, Unicode form or padding zeros."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[_spelling_key(label)].append(repr(label))
    if twins := sorted(" and ".join(sorted(each)) for each in spellings.values() if len(each) > 1):
        warnings.warn(
            f"The labels {'; '.join(twins[:5])} count as different {things}. If they are one, "
            "spell it in one way.",
            stacklevel=4,
        )
