"""How large a file may be."""

MAX_TEXT_BYTES = 200 * 10**6
MAX_WORKBOOK_BYTES = 100 * 10**6  # unpacked
MAX_LINE_LENGTH = 10**6
MAX_CELLS = 20 * 10**6
MAX_ARRAY_VALUES = 200 * 10**6
MAX_COLUMNS = 5000
MOST_CHECKED_LABELS = 10_000  # for one name under two spellings


def refuse_past(size: int, limit: int, what: str) -> None:
    """Raise `ValueError` if the file has more of something than its limit."""
    if size > limit:
        raise ValueError(
            f"The file has at least {size:,} {what}, past the limit of {limit:,}. Keep only the "
            "rows and columns that you need."
        )
