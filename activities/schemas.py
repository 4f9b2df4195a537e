"""Where a value does not fit a JSON Schema."""

from itertools import islice
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError

_MOST_MISFITS = 10


def misfits(value: Any, schema: Any, *, formats: bool) -> list["ValidationError"]:
    """The first few. Raises Unresolvable for a $ref that leaves the schema, which never reaches the network."""
    from jsonschema import validators
    from referencing import Registry

    kind = validators.validator_for(schema, default=validators.Draft202012Validator)
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER if formats else None)
    return list(islice(validator.iter_errors(value), _MOST_MISFITS))
