"""Compares the names of columns, domains, classes and categories. They are kept as written."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from typing import Literal
from unicodedata import normalize

from study.core.errors import SettingError

LetterCase = Literal["keep", "ignore"] | None
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?", re.ASCII)
_TRUTH = {"false": "0", "true": "1"}


def tidy(text: str) -> str:
    """Return the text without the differences that nobody can see, such as two spaces for one."""
    return " ".join(normalize("NFC", text).split())


def lower_name(text: str) -> str:
    """Return a name as run ids hold it: `Blood Pressure` becomes `blood_pressure`."""
    return re.sub(r"[\s_]+", "_", tidy(text).casefold())


def folded(text: str) -> str:
    """Return what the spellings of one name share, such as `Fire engine.` and `fire_engine`.

    The spellings of one number, such as `010` and `10.0` or `1` and `True`, share it too.
    """
    name = re.sub(r"(?<=[^\d_.])\.$|_00:00:00$", "", lower_name(normalize("NFKC", text)))
    name = _TRUTH.get(name, name)
    if not _NUMBER.fullmatch(name):
        return name
    number = f"{Decimal(name.replace(',', '.')):f}"
    return number.rstrip("0").rstrip(".") if "." in number else number


def is_number(name: str) -> bool:
    """Whether a name is a number, of which `letter_case` says nothing."""
    return bool(_NUMBER.fullmatch(name))


def named(written: str, names: Collection[str]) -> list[str]:
    """Return the name that is spelled as `written`, or else those that are other spellings."""
    if written in names:
        return [written]
    wanted = folded(written)
    return [name for name in names if folded(name) == wanted]


def one_spelling(
    by_file: Mapping[str, Iterable[str]], letter_case: LetterCase, what: str
) -> dict[str, str]:
    """Return the value that each text stands for, given the texts of each file.

    Spellings that differ only between files are one value, as the first file has it. Within one
    file, `1.1` and `1.10` are two values, and `letter_case` must say whether `A` and `a` are.

    Args:
        what: The texts in the words of a message, such as "the labels".
    """
    spellings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for file, texts in by_file.items():
        for text in dict.fromkeys(texts):
            spellings[folded(text)][file].append(text)
    values: dict[str, str] = {}
    for name, files in spellings.items():
        texts = [text for own in files.values() for text in own]
        together = next((file for file, own in files.items() if len(own) > 1), None)
        if is_number(name):
            are_one = together is None or any(text.casefold() in _TRUTH for text in texts)
        elif together is None or letter_case:
            are_one = letter_case != "keep"
        else:
            first, second, *_ = files[together]
            raise SettingError(
                "letter_case",
                f"is needed, since {what} in {together} include both {first[:40]!r} and "
                f"{second[:40]!r}. Set it to keep if they are different values, or to ignore if "
                "they are one.",
            )
        values |= {text: texts[0] if are_one else text for text in texts}
    return values


def if_distinct(keys: Mapping[str, str]) -> dict[str, str]:
    """Return the spellings that run ids have for some values, unless two values would share one."""
    is_distinct = len(set(keys.values())) == len(keys)
    return {value: key for value, key in keys.items() if is_distinct and key != value}
