"""The kinds of check. To add one, write its class, list it in `Check`, and give `activities.checks` its judge."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from replan.planner.plan.values import (
    CommandLine,
    Count,
    Data,
    Duration,
    Expression,
    Function,
    Many,
    Model,
    Text,
    Variable,
)

_ALSO_KEYWORDS = {"then", "else", "minContains", "maxContains", "additionalItems", "dependencies", "$dynamicAnchor"}


def _keywords(schema: Any) -> Iterator[str]:
    for part in schema if isinstance(schema, list) else [schema]:
        for key, value in part.items() if isinstance(part, dict) else ():
            yield key
            if key in ("properties", "$defs") and isinstance(value, dict):
                yield from _keywords(list(value.values()))
            elif key in ("items", "additionalProperties", "allOf", "anyOf", "oneOf", "not"):
                yield from _keywords(value)


@lru_cache(maxsize=1024)
def _check_schema(text: str) -> None:
    from jsonschema import SchemaError, validators

    schema = json.loads(text)
    if type(schema) not in (dict, bool):
        raise ValueError("a JSON Schema is a mapping, such as {type: array}")
    keywords = validators.Draft202012Validator.VALIDATORS
    for key in _keywords(schema):  # JSON Schema ignores a keyword that it does not know, so the check would pass.
        if key not in keywords and key not in _ALSO_KEYWORDS and (close := get_close_matches(key, keywords, 1, 0.8)):
            raise ValueError(f"'{key}' is not a JSON Schema keyword; did you mean '{close[0]}'?")
    try:
        validators.validator_for(schema, default=validators.Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: at {error.json_path}, {error.message}") from None


def _schema(schema: Any) -> Any:
    _check_schema(json.dumps(schema))
    return schema


JsonSchema = Annotated[Data, AfterValidator(_schema)]
Status = Annotated[int, Field(ge=100, le=599)]


class BaseCheck(Model):
    key: ClassVar[str]
    """The key that names this kind of check."""

    @field_validator("*", mode="before")
    @classmethod
    def _not_empty(cls, value: Any) -> Any:
        if value is None:  # To drop the condition would make the check pass.
            raise ValueError("this is empty; put quotes around a value that starts with #")
        return value

    def __str__(self) -> str:
        subject = self.written()[self.key]
        return f"{self.key}: {subject if isinstance(subject, str) else json.dumps(subject)}"


class FileCheck(BaseCheck):
    """Holds when the path exists and meets every condition given."""

    key = "file"
    file: Annotated[Text, Field(min_length=1)]
    min_size: Count | None = None
    """The least size, in bytes."""
    sha256: Text | None = None
    contains: Text | None = None
    schema_: JsonSchema = Field(default=None, alias="schema")
    """A JSON Schema that the file's JSON must fit."""


class CommandCheck(BaseCheck):
    """Holds when the command exits 0. Exit 75 or a time-out means unknown."""

    key = "cmd"
    cmd: CommandLine
    env: dict[Variable, Text] | None = None
    timeout: Duration | None = None


_COUNT_OR_NAMES = Discriminator(lambda value: "<count>" if str(value).lstrip("-").isdigit() else "<names>")


class TestsCheck(BaseCheck):
    """Holds when the runner's report shows that every expected test ran and passed. Exit 0 is not enough."""

    key = "tests"
    tests: Annotated[Many[Annotated[Text, Field(min_length=1)]], Field(min_length=1)]
    """Folders, files or FILE::NAME."""
    run: CommandLine = ("python3", "-m", "pytest")
    """What starts pytest. With `junit`, the whole command of any runner."""
    junit: bool = False
    """`run` writes JUnit XML to the path in $REPLAN_REPORT."""
    expect: Annotated[
        Annotated[int, Field(ge=1), Tag("<count>")] | Annotated[Many[Text], Tag("<names>")], _COUNT_OR_NAMES
    ] = ()
    """The least number of tests that must pass, or names that must be among them."""
    may_skip: Many[Text] = ()
    """Tests that may be skipped, xfailed or left out. A * stands for any text."""
    env: dict[Variable, Text] | None = None
    timeout: Duration | None = None

    @model_validator(mode="after")
    def _knows_what_to_expect(self) -> Self:
        if self.junit and not (self.expect and "run" in self.model_fields_set):
            raise ValueError("`junit` needs `run`, and `expect` with a count or names")
        return self

    def __str__(self) -> str:
        return f"tests: {' '.join(self.tests)}"


class HttpCheck(BaseCheck):
    """Holds when the reply to a GET fits. No reply, 429 or 5xx means unknown."""

    key = "http"
    http: Text
    status: Many[Status] = ()
    """The good status codes. By default, any 2xx."""
    contains: Text | None = None
    headers: dict[str, Text] | None = None
    timeout: Duration = 5


class CallCheck(BaseCheck):
    """Holds when the Python function returns True or a passing verdict."""

    key = "call"
    call: Function
    with_: dict[str, Data] | None = Field(default=None, alias="with")
    timeout: Duration | None = None


class ExprCheck(BaseCheck):
    """Holds when the CEL expression is true."""

    key = "expr"
    expr: Expression


class WhichCheck(BaseCheck):
    """Holds when the program is on PATH."""

    key = "which"
    which: Text


class SchemaCheck(BaseCheck):
    """Holds when the node's output fits the JSON Schema."""

    key = "schema"
    schema_: JsonSchema = Field(alias="schema")


class EnvCheck(BaseCheck):
    """Holds when the environment variable is set and not empty."""

    key = "env"
    env: Variable


# `schema` and `env` come last, since they are also options of other kinds.
_AnyCheck = (
    Annotated[FileCheck, Tag("<file>")]
    | Annotated[CommandCheck, Tag("<cmd>")]
    | Annotated[TestsCheck, Tag("<tests>")]
    | Annotated[HttpCheck, Tag("<http>")]
    | Annotated[CallCheck, Tag("<call>")]
    | Annotated[ExprCheck, Tag("<expr>")]
    | Annotated[WhichCheck, Tag("<which>")]
    | Annotated[SchemaCheck, Tag("<schema>")]
    | Annotated[EnvCheck, Tag("<env>")]
)
KINDS: dict[str, type[BaseCheck]] = {kind.key: kind for kind, _ in map(get_args, get_args(_AnyCheck))}


def _kind(check: Any) -> str | None:
    if isinstance(check, BaseCheck):
        return f"<{check.key}>"
    return next((f"<{key}>" for key in KINDS if isinstance(check, dict) and key in check), None)


Check = Annotated[
    _AnyCheck,
    Discriminator(
        _kind,
        custom_error_type="check_kind",
        custom_error_message=f"a check is a mapping with one of {', '.join(KINDS)}",
    ),
    BeforeValidator(lambda check: {"call": check} if callable(check) else check),
]
