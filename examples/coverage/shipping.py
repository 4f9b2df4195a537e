"""The module under test: what it costs to send a parcel."""

import math


def parse_weight(text: str) -> int:
    """Grams, from a text such as "250 g" or "1.5 kg"."""
    number, _, unit = text.strip().partition(" ")
    if unit == "kg":
        return round(float(number) * 1000)
    if unit == "g":
        return round(float(number))
    raise ValueError(f"no unit in {text!r}")


def size_class(length: int, width: int, height: int) -> str:
    """By the longest and the shortest side, in centimetres."""
    shortest, _, longest = sorted((length, width, height))
    if longest > 120:
        return "freight"
    if shortest <= 2 and longest <= 35:
        return "letter"
    return "parcel"


def price(grams: int, express: bool = False) -> int:
    """Cents: 400 for the first kilogram, and 150 for each further one that is started."""
    if grams <= 0:
        raise ValueError("a parcel must weigh something")
    cents = 400 + 150 * (math.ceil(grams / 1000) - 1)
    if express:
        cents *= 2
    return cents
