"""A spreadsheet's value as text: as it is shown, but never rounded, and with dates in ISO form."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache

_TOKEN = re.compile(r'"[^"]*"|\\.|\[[^]]*\]|[_*].|.')


def shown(value: object, form: str) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, form)
        case datetime():
            return value.date().isoformat() if value.time() == time() else value.isoformat(" ")
        case date() | time():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _number(value: float, form: str) -> str:
    # A spreadsheet shows 15 digits, which is why 0.1 + 0.2 is 0.3 there.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    tokens = _tokens(form, number)
    percent = "%" in tokens
    whole, _, fraction = f"{abs(number).scaleb(2 * percent):f}".partition(".")
    sign, fraction = "-" * (number < 0), fraction.rstrip("0")
    if "0" in tokens and not (sign or fraction or {".", ",", "%", "E", "e", "?"} & set(tokens)):
        return _identifier(whole, tokens)
    if not {"E", "e"} & set(tokens):
        point = tokens.index(".") if "." in tokens else len(tokens)
        whole, fraction = whole.zfill(tokens[:point].count("0")), fraction.ljust(tokens[point:].count("0"), "0")
    return f"{sign}{whole}{'.' * bool(fraction)}{fraction}{'%' * percent}"


def _tokens(form: str, number: Decimal) -> tuple[str, ...]:
    """The section for positive numbers. Formats of postcodes and telephone numbers pick theirs by size."""
    for section in _sections(form):
        most = next((found for token in section if (found := re.fullmatch(r"\[<=(\d+)\]", token))), None)
        if not most or number <= int(most[1]):
            return section
    return ()


@lru_cache(maxsize=256)
def _sections(form: str) -> list[tuple[str, ...]]:
    sections: list[tuple[str, ...]] = [()]
    for token in _TOKEN.findall(form[:255]):
        if token == ";":
            sections.append(())
        else:
            sections[-1] += (token,)
    return sections


def _identifier(digits: str, tokens: tuple[str, ...]) -> str:
    """Digits go into a format such as 000 or "ID-"00-00 from the right, and the first place takes what is left."""
    places = [index for index, token in enumerate(tokens) if token in ("0", "#")]
    parts = []
    for index, token in reversed(list(enumerate(tokens))):
        if index in places:
            digits, taken = ("", digits) if index == places[0] else (digits[:-1], digits[-1:])
            parts.append(taken or token.strip("#"))
        elif token[0] not in "[_*":
            parts.append(token.strip('"').removeprefix("\\"))
    return "".join(reversed(parts)).strip()
