"""Change one thing between two processes, and the second never runs what the first captured."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy
import pytest
import torch

import graphlift
from graphlift.files import version
from restarts import assert_restored, root, start

PROGRAM = """
import abc, collections, dataclasses, enum, functools, math, os, re, types
import torch.nn.functional as F
SCALE, NAMES, TABLE, TAGS, KIND = 2, ["a", "b"], {"p": 1, "q": 2}, {3, 4}, torch.float64
WORD, LIMITS, ACTIVATION, UNION = re.compile("a+"), torch.iinfo(torch.int8), torch.sin, int | str
Pair = collections.namedtuple("Pair", "left right")
settings = types.ModuleType("settings"); settings.level = 5
os.environ["PROGRAM_FLAG"] = "on"
class Colour(enum.Enum): RED = 1
class Shape(abc.ABC): pass
class Meta(type): rank = 1
class Base:
    factor = 3
    def shift(self, x): return x + 11
    @property
    def width(self): return 12
    @staticmethod
    def fixed(): return 13
class Other: factor = 4
class Child(Base, Other, metaclass=Meta): pass
class Slots: __slots__ = ("first", "second")
class Failure(KeyError): pass
@dataclasses.dataclass
class Record: size: int = 14
def helper(x, offset=15, *, power=2): return (x + offset) ** power * 1.0
def nested(x): return [(lambda: x - 16)() for _ in range(1)]
def make(step): return lambda x: x + step
def twice(function): return functools.wraps(function)(lambda x: function(x) * 2)
@twice
def decorated(x): return x + 17
def items(): yield 18
def caught():
    try: raise Failure
    except KeyError: return "key"
    except Exception: return "other"
closure, partial, child, shared = make(19), functools.partial(helper, offset=20), Child(), [1]
alias, Twin = shared, Other
net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.LayerNorm(2, eps=0.5), torch.nn.Dropout()).eval()
for each in net.parameters(): each.data = torch.arange(each.numel()).view_as(each) * 0.25
# More
def f(x):
    x = x + 1
    BREAK
    return (
        x * SCALE, len(NAMES), list(TABLE), 3 in TAGS, x.to(KIND), WORD.findall("aAb"), LIMITS.max,
        ACTIVATION(x), isinstance(1, UNION), Pair(1, 2).left, settings.level, os.environ["PROGRAM_FLAG"],
        Colour.RED.value, isinstance(child, Shape), Child.rank, child.factor, child.shift(x), child.width,
        child.fixed(), bool(child), hasattr(child, "extra"), hasattr(Slots, "second"), Record().size,
        helper(x), nested(x), closure(x), decorated(x), partial(x), next(items()), caught(),
        alias is shared, Twin is Other, abs(-21), math.floor(2.5), net(x * torch.arange(2)), F.relu(-x),
        x.cos(), torch.ones(1), "c" in {"c", "d", "e"}, Other.__name__, helper.__doc__, child == child, 0.0,
    )
def main(jit):
    return jit(f)(torch.ones(2))
"""
EDITS = {
    "body": ("x * SCALE", "x / SCALE"),
    "sign of a zero": ("child, 0.0", "child, -0.0"),
    "constant set": ('{"c", "d", "e"}', '{"f", "d", "e"}'),
    "inlined body": ("(x + offset)", "(x - offset)"),
    "type of a constant": ("x - 16", "x - 16j"),
    "nested code": ("x - 16", "x - 61"),
    "method": ("x + 11", "x + 22"),
    "property": ("return 12", "return 21"),
    "static method": ("return 13", "return 31"),
    "generator": ("yield 18", "yield 81"),
    "decorator": ("function(x) * 2", "function(x) * 3"),
    "decorated": ("x + 17", "x + 71"),
    "default": ("offset=15", "offset=51"),
    "keyword default": ("power=2", "power=3"),
    "field's default": ("int = 14", "int = 41"),
    "closure": ("make(19)", "make(91)"),
    "partial": ("offset=20", "offset=2"),
    "global": ("= 2, [", "= 7, ["),
    "length": ('["a", "b"]', '["a"]'),
    "order of keys": ('{"p": 1, "q": 2}', '{"q": 2, "p": 1}'),
    "member": ("{3, 4}", "{5, 4}"),
    "dtype": ("torch.float64", "torch.float16"),
    "pattern": ('"a+"', '"b+"'),
    "flags of a pattern": ('"a+"', '"a+", re.I'),
    "limits": ("torch.int8", "torch.int16"),
    "operation": ("torch.sin", "torch.tan"),
    "union": ("int | str", "float | str"),
    "fields": ('"left right"', '"right left"'),
    "module attribute": ("level = 5", "level = 6"),
    "environment": ('= "on"', '= "off"'),
    "enum": ("RED = 1", "RED = 2"),
    "class attribute": ("factor = 3", "factor = 8"),
    "metaclass attribute": ("rank = 1", "rank = 2"),
    "order of bases": ("Base, Other", "Other, Base"),
    "base of an exception": ("Failure(KeyError)", "Failure(OSError)"),
    "slots": ('"first", "second"', '"first", "third"'),
    "aliasing": ("= shared, Other", "= [1], Other"),
    "class of the same name": ("= shared, Other", "= shared, type('Other', (), {'factor': 4})"),
    "layer's setting": ("eps=0.5", "eps=0.1"),
    "layer's class": ("Dropout()", "Tanh()"),
    "training mode": (".eval()", ""),
    "argument": ("(torch.ones(2))", "(torch.ones(2, 2))"),
    **{
        name: ("# More", line)
        for name, line in {
            "override": "Child.shift = lambda self, x: x",
            "instance attribute": "child.factor = 9",
            "special method": "Base.__bool__ = lambda self: False",
            "equality": "Other.__eq__ = lambda self, other: False",
            "fallback": "Other.__getattr__ = lambda self, name: 1",
            "registration": "Shape.register(Other)",
            "name of a class": "Other.__name__ = 'Renamed'",
            "docstring": "helper.__doc__ = 'text'",
            "shadowed builtin": "abs = float",
            "patched library": "math.floor = math.ceil",
            "patched operation": "F.relu = lambda x: x",
            "patched tensor method": "torch.Tensor.cos = torch.Tensor.sin",
            "patched layer": "torch.nn.Linear.forward = lambda self, x: x",
            "hook": "net[0].register_forward_hook(lambda *_: torch.arange(2.0))",
            "grad mode": "torch.set_grad_enabled(False)",
            "default dtype": "torch.set_default_dtype(torch.float64); net.double()",
        }.items()
    },
}
SIMPLE = """
def main(jit):
    return jit(lambda x: x + 1)(torch.ones(2))
"""


RESUMED = pytest.param("graphlift.graph_break()", id="resumed", marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=[pytest.param("pass", id="whole"), RESUMED])
def stored(request, tmp_path_factory):
    """A program, what it does, and a cache from which it is restored."""
    source, cache = PROGRAM.replace("BREAK", request.param), tmp_path_factory.mktemp("stored")
    with mock.patch.dict(os.environ, GRAPHLIFT_CACHE_DIR=str(cache), GRAPHLIFT_CACHE="1"):
        second = assert_restored(source)
    assert len(second.breaks) == (request.param != "pass")
    return source, second.seen, cache


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_takes_effect(stored, name):
    source, seen, cache = stored
    old, new = EDITS[name]
    assert source.count(old) == 1
    shutil.copytree(cache, root())
    assert start(source.replace(old, new)).seen != seen


def test_new_weights_need_no_trace(stored):
    source, seen, cache = stored
    shutil.copytree(cache, root())
    edited = start(source.replace("0.25", "0.75"))
    assert edited.seen != seen and not edited.captures


def test_a_break_goes_once_its_cause_is_edited_away():
    source = """
    def helper(x): return x.sum().item().hex().count("0")
    def main(jit):
        return jit(lambda x: x * 2 + helper(x))(torch.ones(2))
    """
    assert start(source).breaks
    assert not start(source.replace('.item().hex().count("0")', "")).breaks


def test_a_warning_that_has_become_an_error_is_raised_in_its_place():
    source = """
    import warnings
    def f(x):
        try:
            warnings.warn("careful")
        except UserWarning:
            return x
        return x.add_(1)
    def main(jit):
        warnings.simplefilter("ignore")
        return jit(f)(torch.ones(2))
    """
    assert start(source).seen != start(source.replace("ignore", "error")).seen


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "aot_eager"},
        {"fullgraph": True},
        {"dynamic": True},
        {"dynamic": False},
        {"mode": "max-autotune"},
        {"options": {"epilogue_fusion": False}},
    ],
    ids=str,
)
def test_other_options_are_traced_apart(options):
    start(SIMPLE)
    assert start(SIMPLE, **options).loads == 0


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (version, "SOURCE_DIGEST", b"another release"),
        (sys, "version", "3.99.0"),
        (torch, "__version__", "2.99.0"),
        (torch.version, "git_version", "a nightly"),
        (numpy, "__version__", "9.0.0"),
        (torch.backends.cpu, "get_cpu_capability", lambda: "another processor"),
        (graphlift.rules.custom, "taught", ["a rule"]),
    ],
    ids=["graphlift", "python", "torch", "torch's commit", "numpy", "processor", "rules"],
)
def test_entries_of_another_version_are_ignored_and_kept(owner, name, value):
    start(SIMPLE)
    assert start(SIMPLE, lambda: setattr(owner, name, value)).loads == 0
    assert start(SIMPLE).captures == 0


def test_the_key_covers_every_file_of_graphlift(tmp_path, monkeypatch):
    (tmp_path / "layer" / "inner").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(version, "OWN_PACKAGES", ["layer"])
    digests = set()
    for name, text in [("__init__.py", ""), ("inner/a.py", "1"), ("inner/a.py", "2"), ("_native.so", "")]:
        (tmp_path / "layer" / name).write_text(text)
        digests.add(version._source_digest())
    assert len(digests - {None}) == 4


@pytest.mark.slow
def test_processes_with_other_addresses_and_hash_seeds_share_entries(tmp_path):
    """Forks have the same of both, so here the interpreter really starts twice."""
    ordered = """
    NAMES = {"one", "two", "three", "four", "five"}
    def main(jit):
        return jit(lambda x: (x + 1, list(NAMES)))(torch.ones(2)), jit(lambda: set("abcdef") | {"g"})()
    """
    sources = [PROGRAM.replace("BREAK", "graphlift.graph_break()"), ordered]
    script = f"import restarts\nprint([restarts.run(source).captures for source in {sources!r}])"
    path = os.pathsep.join(str(Path(each).absolute()) for each in sys.path)

    def captures(seed):
        environment = os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": seed}
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert [captures("1"), captures("2")] == ["[2, 2]", "[0, 1]"]
