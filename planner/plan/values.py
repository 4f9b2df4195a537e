"""The kinds of value that a plan's fields hold."""

import math
import re
from collections.abc import Set
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, PlainValidator, Tag, WithJsonSchema
from pydantic_core import to_jsonable_python

from replan.planner import limits


class Model(BaseModel):
    """Base of everything that an author writes. Dump with `exclude_unset`: a patch is its set keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    def given(self) -> dict[str, Any]:
        """The fields that were written, by attribute name."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def without(self, names: Set[str]) -> Self:
        """A copy in which these fields were never written."""
        names = self.model_fields_set & names
        if not names:
            return self
        fields = type(self).__pydantic_fields__
        copy = self.model_copy(update={name: fields[name].default for name in names})
        copy.model_fields_set.difference_update(names)
        return copy

    def written(self) -> dict[str, Any]:
        """The model as its author would write it."""
        return self.model_dump(mode="json", exclude_unset=True)


class Bare(str):
    """An unquoted YAML scalar that reads as a number or a boolean.

    It stays text until a field asks for data, so `sleep 1.10` and a node called `007` stay as typed.
    """

    PATTERN = re.compile(
        r"(?P<bool>true|True|TRUE|false|False|FALSE)|(?P<int>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
        r"|(?P<float>[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?)"
    )

    def value(self) -> bool | int | float:
        """Its meaning under the YAML 1.2 core schema."""
        match = self.PATTERN.fullmatch(self)
        assert match
        if match["bool"]:
            return self.lower() == "true"
        return float(self) if match["float"] else int(self, 0 if match["based"] else 10)


def _data(value: Any) -> Any:
    match value:
        case Bare():
            return _data(value.value())
        case float() if not math.isfinite(value):
            raise ValueError(f"{value} is not a JSON number")
        case None | str() | int() | float():
            return value
        case dict():
            return {str(key): _data(item) for key, item in value.items()}
        case list() | tuple():
            return [_data(item) for item in value]
    return to_jsonable_python(value)


def _listed(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) *(ms|[smhd]) *")


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or Bare.PATTERN.fullmatch(value):
        return value
    if not value or _SPAN.sub("", value):
        raise ValueError(f"'{value}' is not a duration; write seconds, or a form like 500ms, 30s, 5m, 1h30m")
    return sum(float(count) * _UNITS[unit] for count, unit in _SPAN.findall(value))


def _function(value: Any) -> Any:
    if callable(value):
        return value
    if isinstance(value, str) and re.fullmatch(r"[^:\s]+:[\w.<>#]+", value):
        return str(value)
    raise ValueError("name the function as module:function")


def _variable(name: str) -> str:
    if not name or "=" in name or "\0" in name:
        raise ValueError(f"'{name}' cannot be the name of an environment variable")
    return name


def _unwrapped(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    wrapped = isinstance(value, str) and re.fullmatch(r"\s*\$\{\{(.*)\}\}\s*", value, re.DOTALL)
    return wrapped[1].strip() if wrapped else value


T = TypeVar("T")

Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
"""A list, where a single item may stand alone."""

_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
Text = Annotated[str, _SCALAR]
Expression = Annotated[str, BeforeValidator(_unwrapped), _SCALAR]
Data = Annotated[Any, BeforeValidator(_data)]
Variable = Annotated[str, BeforeValidator(lambda name: _variable(str(name)))]
Count = Annotated[int, Field(ge=0)]
Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds), WithJsonSchema({"type": ["number", "string"]})]
Function = Annotated[Any, PlainValidator(_function), WithJsonSchema({"type": "string"})]
"""`module:function`, or the function itself in a plan built in Python."""

# A union's tags are in angle brackets, which is how they are told from keys in an error's place.
BY_SHAPE = Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<text>")
CommandLine = Annotated[
    Annotated[Text, Field(min_length=1), Tag("<text>")]
    | Annotated[tuple[Text, ...], Field(min_length=1), Tag("<list>")],
    BY_SHAPE,
]
"""A shell string or an argument list."""


def too_deep(value: Any) -> bool:
    layer = [value]
    for _ in range(limits.NESTING + 1):
        containers = (
            each.values() if isinstance(each, dict) else each for each in layer if isinstance(each, dict | list)
        )
        if not (layer := [item for items in containers for item in items if isinstance(item, dict | list)]):
            return False
    return True
