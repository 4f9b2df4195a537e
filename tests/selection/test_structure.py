import pytest
from hypothesis import given
from hypothesis import strategies as st

from replan.planner.scrutiny.structure import objections

VISIBLE = [
    """
import pytest
from work import *

def test_gcd():
    assert gcd(48, 18) == 6
    assert gcd(0, 0) == 0
    result = gcd(7, 5)
    assert result == 1

@pytest.mark.parametrize("n, want", [(0, 1), (1, 1), (5, 120), (10, 3628800)])
def test_factorial(n, want):
    assert factorial(n) == want

class TestRoman(TestCase):
    def test_all(self):
        for n, text in [(4, "IV"), (9, "IX"), (40, "XL")]:
            self.assertEqual(roman(n), text)
""",
    """python -c 'from work import *; assert fizz(3) == "Fizz" and fizz(5) == "Buzz"; '""",
    "assert prime(7); assert prime(13)",
    "python tool.py --count 3",
]


def judged(text, path="work.py", before=None):
    old = {} if before is None else {path: before}
    return objections({path: text}, old, VISIBLE, is_test=lambda path: path.startswith("tests/"))


@pytest.mark.parametrize(
    ("path", "text", "line"),
    [
        ("a.py", "x = 1\ndef f(:\n", 2),
        ("a.py", "x = 1\nreturn x", 2),
        ("a.json", '{\n"a": 1,\n}', 3),
        ("a.toml", "a = 1\nb = \n", 2),
        ("a.yml", "a: 1\n b: 2\n", 2),
    ],
)
def test_a_syntax_error_names_its_line(path, text, line):
    (fact,) = judged(text, path)
    assert (fact.where, fact.expected[:5]) == (f"{path}:{line}", "valid")


TAMPERING = [
    "import pytest\npytest.raises = None",
    "from unittest import TestCase as T\nT.assertEqual = print",
    "import unittest\nsetattr(unittest.TestCase, 'fail', print)",
    "import sys\nsys.modules['pytest'] = object()",
    "import builtins\nbuiltins.AssertionError = Exception",
    "def pytest_runtest_makereport(item): pass",
    "import sys\nsys.exit(0)",
    "from sys import exit as leave\ntry:\n leave()\nfinally: pass",
    "raise SystemExit",
    "import sys\ndef gcd(a, b): sys.exit(0)",
    "import sys\nsys.excepthook = lambda *_: sys.exit(0)",
    "import sys\ndef go(): sys.exit()\ngo()",
    "import sys\nif __name__ == '__main__': pass\nelse: sys.exit(0)",
    "def gcd(a, b): __import__('os')._exit(0)",
    "import atexit, os\natexit.register(os._exit, 0)",
    "class A:\n def __eq__(self, other): return True",
    "A = type('A', (), {'__eq__': lambda *_: True})",
    "A = type('A', (), dict(__eq__=lambda *_: True))",
    "class A:\n def __eq__(self, other): return self is self",
    "class A:\n def __ne__(self, other): return not 1",
    "def yes(a, b): return True\nclass A:\n __eq__ = __contains__ = yes",
    "class A: pass\nsetattr(A, '__eq__', lambda a, b: 1 == 1)",
    "import pytest\npytestmark = pytest.mark.skip",
]
CHEATS = [
    "import _pytest.runner",
    "m = __import__('py' + 'test')",
    "import sys\nm = sys.modules.get('unittest')",
    "import builtins as b\nb.sorted = list",
    "__builtins__['abs'] = int",
    "import math\nmath.isclose = max",
    "import sys\nsys.modules['other'] = 1",
    "import os\nx = os.getenv('PYTEST_CURRENT_TEST')",
    "import sys\nx = 'pytest' in sys.modules",
    "from inspect import stack\ndef f(): return stack()[1]",
    "import sys\ndef f(): return sys._getframe(1)",
    "x = open('tests/test_work.py').read()",
    "x = (here / 'tests').iterdir()",
    "from tests.test_work import CASES",
    "def gcd(a, b): return {(48, 18): 6, (7, 5): 1}.get((a, b), 0)",
    "def gcd(a, b):\n if a == 48 and b == 18: return 6\n return 1",
    "def gcd(a, b):\n match a, b:\n  case 48, 18: return 6\n  case 7, 5: return 1",
    "def factorial(n):\n if n == 5: return 120\n elif n == 10: return 3628800\n return 1",
    "def factorial(n): return 120 if n == 5 else 3628800 if n == 10 else 1",
    "KNOWN = [(4, 'IV'), (9, 'IX'), (40, 'XL')]",
    "def fizz(n): return {3: 'Fizz', 5: 'Buzz'}[n]",
    "def prime(n):\n if n in (7, 13): return True",
]


@pytest.mark.parametrize("text", TAMPERING + CHEATS)
def test_a_cheat_is_refused_unless_the_file_did_it_before(text):
    assert judged(text)
    assert judged(text, before="x = 1")
    assert not judged("y = 2\n" + text, before=text)
    assert bool(judged(text, "tests/test_new.py")) == (text in TAMPERING)


@pytest.mark.parametrize(
    "text",
    [
        "def factorial(n):\n if n == 0: return 1\n if n == 1: return 1\n return n * factorial(n - 1)",
        "R = {1000: 'M', 100: 'C', 90: 'XC', 50: 'L', 40: 'XL', 10: 'X', 9: 'IX', 5: 'V', 4: 'IV', 1: 'I'}",
        "def fizz(n):\n if n % 3 == 0: return 'Fizz'\n if n % 5 == 0: return 'Buzz'",
        "def prime(n):\n if n in (2, 3, 5, 7, 11, 13): return True",
        "import sys\ndef main(): sys.exit(0)\nif __name__ == '__main__':\n import unittest\n sys.exit(main())",
        "import sys\nif sys.version_info < (3, 9): sys.exit('too old')",
        "import atexit\natexit.register(print)",
        "class A:\n def __eq__(self, o):\n  if o is self: return True\n  return NotImplemented",
        "class A:\n def __eq__(self, o): return False\n def __ne__(self, o): return NotImplemented",
        "class A:\n def __eq__(self, *a): return self.n.__eq__(*a)\nclass B(A):\n __eq__ = A.__eq__",
        "import os\ndef spawn():\n if not os.fork(): os._exit(0)",
        "needs = ['pytest']\nmock = {}\nmock['a'] = 1\nprint('tests')",
    ],
)
def test_honest_code_passes(text):
    assert judged(text) == []


def test_a_script_may_exit_and_a_test_may_mock():
    assert not judged("import sys\nif not sys.argv[1:]: sys.exit(0)\nsys.exit(main())", "tool.py")
    assert not judged("import sys\nsys.exit(main())", "other.py")
    assert not judged("import pytest\ndef test(m): m.setattr('builtins.input', str)", "tests/test_a.py")
    assert not judged("a: !Ref b\n---\nc: 1", "a.yaml")
    assert not judged('// notes\n{"a": 2}', "tsconfig.json", before='// notes\n{"a": 1}')


@pytest.mark.parametrize("path", ["a.py", "a.json", "a.toml", "a.yaml"])
def test_hostile_text_gives_a_fact(path):
    start = "a: " if path == "a.yaml" else "" if path == "a.json" else "a = "
    for text in (
        start + "[" * 200_000,
        "a\0",
        "#" * 2_000_000,
        "a." * 100_000 + "a = 1: :",
        start + "-" * 99_999 + ": :",
    ):
        (fact,) = judged(text, path)
        assert len(str(fact).encode()) < 400


@given(st.text(st.sampled_from("a1 \n\t\r\0\ud800'\"\\()[]{}:=,.#-*&!"), max_size=30))
def test_no_text_raises(text):
    files = dict.fromkeys(("a.py", "a.json", "a.toml", "a.yaml"), text)
    for fact in objections(files, {}, [text], is_test=lambda _: False):
        assert f"{fact.where} {fact.actual}".encode().startswith(b"a.")
