"""Completing a request for a candidate, or for a judge's answers, with the texts that only the worker has."""

import glob
import zlib
from typing import Any

from replan.activities.attempts.bench import Bench
from replan.activities.proposers.base import Request
from replan.activities.selection.briefing import Brief
from replan.planner.errors import EngineError
from replan.planner.plan.model import Node
from replan.planner.run.messages import PROPOSER, Draw, Source
from replan.planner.sampling.requests import closed_object

_TEXT = {"type": "string"}


def candidate_at(bench: Bench, source: Source) -> dict[str, Any]:
    """Its `files` and `output`."""
    receipt = bench.ledger.receipt(bench.run, *source)
    if not receipt:
        raise EngineError(f"the ledger has no receipt {source}")
    if source[0] != PROPOSER:  # A submission.
        return {"output": bench.decode(receipt.output)}
    reply = bench.decode(receipt.output)["reply"] or {}
    return {key: reply[key] for key in ("files", "output") if key in reply}


def texts_for(bench: Bench, draw: Draw, spec: Node, brief: Brief) -> Request:
    shown = [each for source in draw.shown if (each := candidate_at(bench, source))]
    asked = {"prompt": brief.prompt, "context": brief.context}
    if draw.request["kind"] == "judge":
        assert spec.judges
        count = len(spec.judges.questions)
        answers = {"type": "array", "items": {"type": "boolean"}, "minItems": count, "maxItems": count}
        return asked | {
            "candidate": shown[0],
            "questions": list(spec.judges.questions),
            "example": {"answers": [turn % 2 == 0 for turn in range(count)]},
            "schema": closed_object({"answers": answers}, "answers"),
        }
    # Nodes that ask the same thing are to get other samples.
    settings = draw.request["settings"]
    settings = settings | {"seed": (settings["seed"] + zlib.crc32(draw.node.encode())) % 2**31}
    return asked | {"writes": brief.writes, "previous": shown, "settings": settings} | _form(bench, brief)


def _form(bench: Bench, brief: Brief) -> Request:
    plain = [w for w in brief.writes if not (glob.has_magic(w) or w.endswith("/") or (bench.workspace / w).is_dir())]
    parts: dict[str, Any] = {}
    example: dict[str, Any] = {}
    if brief.writes:
        free = {"type": "object", "additionalProperties": _TEXT}
        parts["files"] = (
            closed_object(dict.fromkeys(plain, _TEXT), *plain * (len(plain) == 1)) if plain == brief.writes else free
        )
        example["files"] = {plain[0] if plain else "PATH": "the whole text of the file"}
    if brief.schema is not None or not brief.writes:
        parts["output"] = brief.schema if isinstance(brief.schema, dict) else {}
        example["output"] = "the answer"
    definitions = {key: it for key, it in parts.get("output", {}).items() if key in ("$defs", "definitions")}
    return {"example": example, "schema": closed_object(parts, *parts) | definitions}
