import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from replan.planner.errors import PlanError
from replan.planner.plan.document import Document
from replan.planner.plan.expressions import expression, render_text
from replan.planner.plan.inputs import Typed, as_spelt
from replan.planner.plan.load import load_plan
from replan.planner.plan.model import Plan
from support.cli import ROOT


def errors(text, **inputs):
    with pytest.raises(PlanError) as caught:
        load_plan(text, "plan.yaml", {key: Typed(value) for key, value in inputs.items()})
    return [(problem.line, problem.message) for problem in caught.value.problems]


def test_every_error_is_reported_at_once_with_its_line():
    found = errors("""\
gaol: x
nodes:
  a:
    run: x
    retires: 2
    needs: [b]
  b:
    run: x
    run: y
    needs:
      - a
      - cc
  c:
    goal: nothing to do
    timeout: soon
  d:
    run: echo ${{ inputs.x }}
    post:
      - {file: x, min_sise: 1}
      - {fiel: x}
    when: "1 +"
""")
    expected = [
        (1, "unknown key 'gaol'; did you mean 'goal'?"),
        (5, "unknown key 'retires'; did you mean 'retries'?"),
        (6, "cycle: a -> b -> a"),
        (9, "duplicate key 'run', first written on line 8"),
        (12, "there is no node 'cc'; did you mean 'c'?"),
        (13, "no action"),
        (15, "'soon' is not a duration"),
        (17, 'pass it in `env`, as in env: {VALUE: "${{ inputs.x }}"}'),
        (19, "did you mean 'min_size'?"),
        (20, "unknown check 'fiel'; did you mean 'file'?"),
        (21, "is not a CEL expression"),
    ]
    assert [line for line, _ in found] == [line for line, _ in expected]
    assert all(wanted in message for (_, message), (_, wanted) in zip(found, expected, strict=True))


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# only a comment\n", "the file is empty"),
        ("- a\n- b", "expected a mapping"),
        ("goal: x", "at least one node"),
        ("nodes: [a, b]", "expected a mapping"),
        ("nodes:\n  a:\n", "no action"),
        ("nodes:\n  a: echo hi\n", "expected a mapping"),
        ("nodes:\n\ta: {run: x}", "not tabs"),
        ("nodes: {a: {run: x}}\n---\nnodes: {}", "one YAML document"),
        (BOMB, "limited to 64 MB"),
        ("a: &a [*a]", "names no anchor"),
        ("inputs: " + "[" * 70 + "]" * 70, "nesting is limited to 64"),
        ("nodes: {a: {run: x, needs: [a]}}", "cycle: a -> a"),
        ("nodes: {a: {run: x, call: 'm:f'}}", "one action only"),
        ("nodes: {a: {run: x, with: {}}}", "'with' has no meaning beside 'run'"),
        ("nodes: {a: {call: nocolon}}", "module:function"),
        ("nodes: {a: {run: ''}}", "may not be empty"),
        ("nodes: {'a[0]': {run: x}}", "an id starts with"),
        ("nodes:\n  a:\n    run: ! test -f x\n", "as a tag"),
        ("nodes: {a: {run: x, effect: maybe}}", "'idempotent', 'once' or 'irreversible'"),
        ("nodes: {a: {run: x, fallbacks: [{rn: y}]}}", "did you mean 'run'"),
        ("nodes: {a: {run: x, alternatives: [{nodes: {a: {nedes: []}}}]}}", "did you mean 'needs'"),
        ("nodes: {a: {run: x, post: [{schema: {type: lst}}]}}", "not a JSON Schema"),
        ("nodes: {a: {run: x, post: [{cmd: 'test ${{ output }}'}]}}", "not allowed in a shell string"),
        ("nodes: {a: {run: [bash, -ec, 'echo ${{ 1 }}']}}", "not allowed in a shell string"),
        ("nodes: {a: {run: [echo, '${{ 1']}}", "never closed"),
        ("nodes: {a: {run: [echo, '${{ item }}']}}", "only in a node with `for_each`"),
        ("nodes: {a: {run: x, when: output}}", "only in `post`"),
        ("nodes: {a: {run: x, when: inputs.typo}}", "input 'typo' has no default"),
        ("nodes: {a: {run: x, when: \"input.x == 'y'\"}}", "did you mean 'inputs'"),
        ("nodes: {a: {run: x}, b: {run: x, when: nodes.a.output}}", "'a' is not an ancestor of 'b'"),
        ("nodes: {a: {run: x}, b: {run: x, needs: a, when: size(nodes) > 0}}", "nodes.ID.output"),
        ("nodes: {a-b: {run: x}, c: {run: x, needs: a-b, when: nodes.a-b.output}}", "nodes['a-b'].output"),
        ("{secrets: [T], nodes: {a: {run: x, env: {T: hunter2}}}}", "T is a secret"),
        ("nodes:\n  a:\n    run: x\n    post:\n    - file: x\n      contains: # Title\n", "starts with #"),
        ("nodes: {a: {run: x, post: [{schema: {items: {requried: [a]}}}]}}", "did you mean 'required'"),
        ("nodes: {a: {run: x, post: [{expr: output != 0}]}}", "int(output)"),
        ("nodes: {a: {run: x, alternatives: [{nodes: {a: {when: inptus.x}}}]}}", "did you mean 'inputs'"),
        ("{tools: {find: {call: 'm:f'}}, nodes: {a: {tool: fnd}}}", "did you mean 'find'"),
        ("{tools: {find: {call: 'm:f', efect: once}}, nodes: {a: {tool: find}}}", "did you mean 'effect'"),
        ("{parallel: 0, nodes: {a: {run: x}}}", "greater than or equal to 1"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(text, message):
    assert any(message in found for _, found in errors(text)), errors(text)


def test_what_yaml_1_1_would_change_stays_as_typed():
    plan = load_plan(
        """
        inputs: {country: no, zip: "007", day: 2027-01-02, time: 12:30, size: 0x10, flag: true}
        nodes:
          on: {run: true}
          no: {run: [sleep, 1.10], needs: [on], env: {VERSION: 1.10, ID: 007, FLAG: True}}
          1.10: {run: x, needs: no}
        """,
        "plan.yaml",
    )
    assert list(plan.nodes) == ["on", "no", "1.10"]
    assert plan.nodes["on"].run == "true"
    assert plan.nodes["no"].run == ("sleep", "1.10")
    assert plan.nodes["no"].env == {"VERSION": "1.10", "ID": "007", "FLAG": "True"}
    assert plan.inputs == {
        "country": "no",
        "zip": "007",
        "day": "2027-01-02",
        "time": "12:30",
        "size": 16,
        "flag": True,
    }


def test_anchors_and_merge_keys_share_settings():
    plan = load_plan("nodes:\n  a: &base {run: x, retries: 2}\n  b: {<<: *base, run: y}\n", "plan.yaml")
    assert (plan.nodes["b"].run, plan.nodes["b"].retries) == ("y", 2)


@pytest.mark.parametrize(
    ("default", "typed", "value"),
    [
        ("x", "1.10", "1.10"),
        ("x", "true", "true"),
        ("1.0", "1.10", 1.1),
        ("1", "007", 7),
        ("1", "5", 5),
        ("false", "true", True),
        ("[1]", '["a", 2]', ["a", 2]),
    ],
)
def test_an_input_from_the_command_line_stays_as_typed(default, typed, value):
    plan = load_plan(f"inputs: {{v: {default}}}\nnodes: {{a: {{run: x}}}}", "plan.yaml", {"v": Typed(typed)})
    read = as_spelt(plan.inputs, plan.spellings)
    assert (plan.inputs["v"], type(plan.inputs["v"])) == (value, type(value))
    assert render_text("${{ inputs.v }}", lambda _: read) == typed
    assert expression("[inputs.v][0]").value(lambda _: read) == value


def test_a_misspelt_or_mistyped_input_is_refused():
    plan = "inputs: {region: eu, dry: true}\nnodes: {a: {run: x}}"
    assert "did you mean 'region'" in errors(plan, regoin="us")[0][1]
    assert "expected true or false" in errors(plan, dry="nope")[0][1]


TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=12)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(DATA, st.booleans(), st.sampled_from([None, 2, "\t"]))
def test_any_json_is_read_as_json_reads_it(value, ensure_ascii, indent):
    written = {"inputs": {"v": [value, "😀\x85\u2028"]}, "nodes": {"a": {"run": "x"}}}
    plan = load_plan(json.dumps(written, ensure_ascii=ensure_ascii, indent=indent), "plan.json")
    assert plan.inputs == written["inputs"]


@given(st.data())
def test_a_damaged_plan_never_raises_anything_but_a_plan_error(data):
    text = (ROOT / "examples/release/plan.yaml").read_text()
    for _ in range(3):
        start = data.draw(st.integers(0, len(text)))
        junk = data.draw(st.sampled_from(["", "[", "{", ": ", "\n", "*x", "&x ", "~", "${{", "- ", "1e999", "\0"]))
        text = text[:start] + junk + text[start + data.draw(st.integers(0, 30)) :]
    try:
        assert load_plan(text, "plan.yaml").nodes
    except PlanError as error:
        assert all(problem.line for problem in error.problems)


def test_the_published_schema_accepts_the_examples_and_refuses_a_typo():
    validator = jsonschema.Draft202012Validator(Plan.model_json_schema())
    validator.validate(yaml.safe_load((ROOT / "examples/release/plan.yaml").read_text()))
    assert not validator.is_valid({"nodes": {"a": {"rnu": "x"}}})


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(codec="utf-8"), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "<<", "1", "é"]), inner),
    max_leaves=8,
)


@given(_JSON, st.booleans(), st.sampled_from([None, 1]))
def test_json_reads_the_same_with_and_without_libyaml(value, ensure_ascii, indent):
    def typed(value):
        if isinstance(value, dict):
            return {key: typed(each) for key, each in value.items()}
        return list(map(typed, value)) if isinstance(value, list) else (type(value), value)

    text = json.dumps({"a": value}, ensure_ascii=ensure_ascii, indent=indent)
    assert typed(Document(text, "f").value) == typed(Document(f"{text}\n# Not JSON.", "f").value)


def test_errors_in_json_have_their_lines():
    assert [line for line, _ in errors('{"nodes": {\n"a": {"run": "x",\n"needs": ["b"]}}}')] == [3]
    assert errors('{"nodes": {"a": {"run": "x",\n"run": "y"}}}') == [
        (2, "duplicate key 'run', first written on line 1")
    ]
    for depth, refused in ((62, False), (63, True), (5000, True)):
        text = '{"nodes": {"a": {"run": "x"}}, "inputs": {"a": ' + "[" * depth + "1" + "]" * depth + "}}"
        assert "nesting" in errors(text)[0][1] if refused else load_plan(text, "f")


@pytest.mark.parametrize(
    ("line", "message"), [('"inputs": {"x": NaN},', "not a JSON number"), ("// a note", "no comments")]
)
def test_what_json_does_not_have_is_named(line, message):
    with pytest.raises(PlanError, match=message):
        load_plan(f'{{\n{line}\n"nodes": {{"a": {{"run": "true"}}}}}}', "plan.json")
