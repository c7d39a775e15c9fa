"""What one cell of a table may spell. The patterns suit both Python and polars."""

import re
import unicodedata

#: What may surround a cell's content. Ctrl-Z ends old files, and joined files repeat their mark.
PADDING = " \n\t\0\x1a\ufeff\v\f\x1c\x1d\x1e\x1f\x85\xa0\u2003\u2007\u2009\u202f\u3000"
#: What programs write where they have no value.
MISSING = r"(?i)^(|\?|n/?a|n\.a\.|<na>|nan|nat|null|\\n|#n/a|#\S+[!?])$"
#: Among numbers these mean the same. Among words they may name a class.
NO_NUMBER = rf"{MISSING}|^([-–—.]+|none|missing|unknown|[-+]?inf(inity)?)$"
UNITS = "$€£¥₹%"
#: A number, by its decimal mark. The other mark, an apostrophe or a space parts thousands.
NUMBER = {
    mark: rf"^[-+−]?([{UNITS}]\s?[-−]?)?(([0-9]+|[1-9][0-9]{{0,2}}([{other}'’\s][0-9]{{3}})+)"
    rf"({fraction})?|[{mark}][0-9]+)([eE][-+−]?[0-9]+)?(\s?[{UNITS}])?$"
    for mark, other, fraction in ((".", ",", r"\.[0-9]*"), (",", ".", ",[0-9]+"))
}
ANY_NUMBER = "|".join(NUMBER.values())


def is_number(cell: str) -> bool:
    return bool(re.match(ANY_NUMBER, cell))


def as_text(text: str) -> str:
    """After an apostrophe, a spreadsheet shows a cell instead of running it as a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip()
    return "'" + text if start.startswith(tuple("=+-@'")) else text


def folded(text: str) -> str:
    """The text without the differences that a reader would overlook."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def number_name(value: float) -> str:
    """One spelling for a number that names a class: 1, whether the file said 1.0 or 1e0."""
    return str(int(value)) if value % 1 == 0 else str(value)
