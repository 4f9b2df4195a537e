"""Requests and replies that the proposers' tests share."""


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


ACTION = closed(run={"type": "string", "maxLength": 60})
GIVE_UP = closed(give_up={"type": "string", "maxLength": 60})
GOOD = {"action": {"run": "cp data.csv out.csv"}}

REPAIR = {
    "kind": "repair",
    "goal": "Publish the report",
    "sample": 0,
    "settings": {"temperature": 0, "seed": 0},
    "tools": [],
    "rules": ["Do not repeat a failed command."],
    "node": {"id": "copy", "run": "cp dta.csv out.csv", "post": [{"file": "out.csv", "contains": "id"}]},
    "facts": [{"where": "run", "expected": "exit 0", "actual": "exit 1"}],
    "quarantine": ["run: cp dta.csv out.csv"],
    "workspace": ["data.csv"],
    "example": {"action": {"run": "make all"}},
    "schema": {"anyOf": [closed(action=ACTION), GIVE_UP]},
}

BRIDGE = REPAIR | {
    "kind": "bridge",
    "example": {"nodes": {"fetch": {"run": "make data"}}},
    "schema": {
        "anyOf": [closed(nodes={"type": "object", "additionalProperties": {"$ref": "#/$defs/node"}}), GIVE_UP],
        "$defs": {"node": ACTION},
    },
}

GENERATE = {
    "kind": "generate",
    "prompt": "Make f return 1",
    "node": {"id": "fix", "goal": "Make f return 1", "post": [{"cmd": "python check.py"}]},
    "context": {"f.py": 'print("old")\n'},
    "writes": ["f.py"],
    "previous": [],
    "example": {"files": {"f.py": "the whole text of the file"}},
    "schema": closed(files=closed(**{"f.py": {"type": "string"}})),
}
