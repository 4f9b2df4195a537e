import pytest
from hypothesis import given
from hypothesis import strategies as st

from replan.planner.plan.load import build
from replan.planner.plan.model import Bridge, Node
from replan.planner.scrutiny.scripts import mentioned
from replan.planner.search.sameness import identity, shape


def same(one, other, path="a.py"):
    return identity({path: one}, None) == identity({path: other}, None)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("def f(a):\n    return 'x'+a", '"""Doc."""\n# why\ndef f( a ):\n  """More."""\n  return (u"x" + a)\n'),
        ("def f(a):\n x = a; y = 2\n return x - y", "def f(a):\n y = a; x = 2\n return y - x"),
        ("def f(a): return [i for i in a]", "def f(a): return [each for each in a]"),
        ("def f():\n x = 1\n return lambda: x", "def f():\n y = 1\n return lambda: y"),
        ("class A:\n def f(s):\n  x = 1\n  return g(x=x)", "class A:\n def f(s):\n  y = 1\n  return g(x=y)"),
    ],
)
def test_spelling_does_not_count(one, other):
    assert same(one, other)
    assert not same(one, other, "a.txt")


@pytest.mark.parametrize(
    "text",
    [
        "def f(@): return @",
        "@ = 1",
        "class A:\n @ = 1",
        "def f():\n class A:\n  @ = 1\n return A",
        "def f():\n @ = 1\n return locals()",
        "def f():\n @ = 1\n return eval('x')",
        "def f():\n @ = 1\n return f'{@=}'",
        "def f():\n global @\n @ = 1",
        "def f():\n @ = 1\n return x",
        "def f(): return [@ for @ in @]",
        "def f(): return [@ for @ in range(3)], @",
        "def f(a=@):\n @ = 1\n return a",
        "def f():\n @ = 1\n def g(x): return @\n return g",
        "def f():\n @ = 1\n import x\n return @",
        "def f():\n @ = 1\n try: g()\n except E as x: return @",
        "def f():\n @ = 1\n match g():\n  case x: return @",
        "def f():\n '@'\nprint(f.__doc__)",
        "def f():\n '>>> @'",
        "class A(Model):\n '@'",
        "#!/bin/@\npass",
        "def broken(@",
    ],
)
def test_a_name_that_could_matter_counts(text):
    assert not same(text.replace("@", "x"), text.replace("@", "y"))


def test_values():
    assert identity({}, {"a": [1.0], "b": 2}) == identity({}, {"b": 2, "a": [1]})
    assert len({identity({}, each) for each in (1, True, "1", [1], None, 0, False, 2**53 + 1, float(2**53))}) == 9
    assert same('{"a": 1, "b": 2}', '{"b":2,\n"a":1}', "a.json")
    assert not same("x = 1", "x = 1.0")
    assert identity({"a": "x"}, None) != identity({"b": "x"}, None)
    for hostile in ("[" * 100_000, "\0", "\ud800", "x = " + "1+" * 2000 + "1"):
        assert not any(same(hostile, hostile + " 1", path) for path in ("a.py", "a.json"))


def shaped(nodes, known=(), **more):
    return shape(build(Bridge, {"nodes": nodes, **more}), known)


def test_a_bridge_counts_by_what_it_does():
    def bridge(a="a", b="b", read=None, check="test -s  out", goal="", run="make  all", **more):
        reader = {"run": ["echo", f"${{{{ nodes['{read or a}'].output }}}}"], "needs": [a, b], "post": {"cmd": check}}
        return {a: {"run": run, "goal": goal}, b: {"run": "ls"}, "old": reader | more}

    first = shaped(bridge(), ["old"])
    assert first == shaped(bridge("z", "y", check="test -s 'out'", goal="Build", run="make all # now"), ["old"])
    others = [bridge(read="b"), bridge(check="true"), bridge(timeout=5), bridge(retries=0), bridge(run="make")]
    assert len({first, shaped(bridge(), ["old"], drop="x"), *(shaped(each, ["old"]) for each in others)}) == 7
    assert shaped({"a": {"run": "ls"}}, ["a", "b"]) != shaped({"b": {"run": "ls"}}, ["a", "b"])
    assert shaped({"a": {"run": "echo $REPLAN_NODE"}}) != shaped({"b": {"run": "echo $REPLAN_NODE"}})
    assert shaped({"a": {"run": "cat <<E\n x\nE"}}) != shaped({"a": {"run": "cat <<E\nx\nE"}})


_EDGES = st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5)).filter(lambda edge: edge[0] > edge[1]), max_size=6)


@given(_EDGES, _EDGES, st.permutations("abcdef"))
def test_shapes_are_equal_just_when_the_graphs_are(edges, others, names):
    import networkx as nx

    def plan(edges, names):
        nodes = {names[i]: {"run": "ls", "needs": [names[b] for a, b in edges if a == i]} for i in range(6)}
        return shaped(dict(sorted(nodes.items())))

    assert plan(edges, "abcdef") == plan(edges, names)
    assert (plan(edges, "abcdef") == plan(others, names)) == nx.is_isomorphic(nx.DiGraph(edges), nx.DiGraph(others))


@pytest.mark.parametrize(
    ("check", "paths"),
    [
        ({"cmd": "python -m pytest -q ./tests/a.py::test_b --rootdir=x"}, {"tests/a.py", "x"}),
        ({"cmd": "cd sub && python -m a.b < in.txt"}, {"sub/a/b.py", "sub/a/b", "sub/in.txt"}),
        ({"cmd": ["bash", "-c", "python -m unittest t.u.Case; make"]}, {"t/u.py", "Makefile"}),
        ({"call": "a.b:f"}, {"a/b.py"}),
        ({"file": "out/"}, {"out"}),
    ],
)
def test_the_paths_that_a_check_mentions(check, paths):
    assert paths <= set(mentioned(build(Node, {"post": check}).post[0]))
