"""A second process does exactly what plain Python does, and traces nothing, or `explain` says why it must."""

import pytest

from restarts import assert_restored, files, in_process, run, start

MODEL = """
    def model():
        layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Linear(8, 2)
        return torch.nn.Sequential(*layers)
"""
RESTORED = {
    "module": f"""{MODEL}
    def main(jit):
        compiled = jit(model().eval())
        with torch.no_grad():
            return compiled(torch.randn(3, 4)), compiled(torch.randn(3, 4))
    """,
    "training": f"""{MODEL}
    def step(net, optimizer, x):
        optimizer.zero_grad()
        loss = net(x).square().sum()
        loss.backward()
        optimizer.step()
        return loss.detach()
    def main(jit):
        net, compiled = model(), jit(step)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        return [compiled(net, optimizer, torch.randn(3, 4)) for _ in range(3)], dict(net.state_dict())
    """,
    "breaks": """
    def inner(x, log):
        for i in range(5):
            try:
                with torch.no_grad():
                    x = x + i if x.sum() > 4 else x * 2
                log.append(int(x.sum().item()) // (i - 2))
            except ZeroDivisionError as error:
                log.append(error)
        return x
    def main(jit):
        log = []
        return jit(lambda x: inner(x + 1, log) - 1)(torch.zeros(2)), log
    """,
    "generator across a break": """
    def halves(x):
        for _ in range(3):
            yield (x := x / 2)
    def main(jit):
        return jit(lambda x: [each.sum().item() for each in halves(x)])(torch.ones(2))
    """,
    "changing sizes": """
    def f(x, y):
        return torch.cat([x, y]).view(-1)[: x.shape[0] * 2] if x.shape[0] > 4 else x * x.shape[0]
    def main(jit):
        compiled = jit(f)
        return [compiled(torch.ones(n, 3), torch.ones(n + 1, 3)) for n in (2, 3, 4, 7, 9, 1)]
    """,
    "changing numbers": """
    def main(jit):
        compiled = jit(lambda x, n, scale: (x + n) * scale)
        return [compiled(torch.ones(2), n, n / 4) for n in range(2, 6)]
    """,
    "marked sizes": """
    def main(jit):
        compiled, first = jit(lambda x: x.flatten() * 2), torch.ones(3, 2)
        graphlift.mark_dynamic(first, 0)
        return compiled(first), compiled(torch.ones(5, 2))
    """,
    "output": """
    import logging, sys, warnings
    logger = logging.Logger("program")
    def f(x):
        print("before", x, sep=": ")
        logger.warning("shape %s", x.shape)
        warnings.warn("careful")
        return x + 1
    def main(jit):
        logger.addHandler(logging.StreamHandler(sys.stdout))
        return jit(f)(torch.ones(2))
    """,
    "writes and new objects": """
    import collections, dataclasses, enum, re
    Pair = collections.namedtuple("Pair", "left right")
    class Colour(enum.Enum):
        RED = 1
    @dataclasses.dataclass
    class Box:
        value: object
    count, WORD = 0, re.compile("[a-z]+")
    def f(x, table):
        global count
        count += 1
        x.mul_(2)
        table[WORD.findall("12 key")[0]] = box = Box(Pair(x + 1, Colour.RED))
        return box, lambda: box, {"a"}, 1 << 70, -0.0, 2j, slice(1), x.dtype, x.device, x.shape
    def main(jit):
        x, table = torch.ones(2), collections.OrderedDict()
        return jit(f)(x, table), x, table, count
    """,
    "overlapping inputs": """
    def f(a, b):
        a.add_(1)
        return b * 2
    def main(jit):
        compiled, x = jit(f), torch.ones(4)
        return compiled(torch.ones(3), torch.ones(3)), compiled(x[:3], x[1:]), x
    """,
    "failing graph": """
    def f(x, index):
        try:
            return x.add_(1)[index]
        except IndexError as error:
            return str(error)
    def main(jit):
        compiled, x = jit(f), torch.ones(2)
        return compiled(x, torch.tensor([1])), compiled(x, torch.tensor([5])), x
    """,
    "autocast": """
    def f(x):
        with torch.autocast("cpu"), torch.inference_mode():
            return x @ x
    def main(jit):
        return jit(f)(torch.ones(2, 2))
    """,
    "casts that autocast keeps": """
    def f(w, x):
        return x @ w
    def main(jit):
        compiled, w, x = jit(f), torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
        with torch.autocast("cpu"):
            return compiled(w, x).tolist(), w.data.add_(1), compiled(w, x).tolist()
    """,
    "function mode": """
    class Noting(torch.overrides.TorchFunctionMode):
        names = []
        def __torch_function__(self, function, types, args=(), kwargs=None):
            self.names.append(function.__name__)
            return function(*args, **kwargs or {})
    def main(jit):
        compiled, x = jit(lambda x, scale: x.sin() * scale), torch.ones(2)
        with Noting():
            return [compiled(x, scale) for scale in (0.5, 1.5, 2.5)], Noting.names
    """,
    "tensor subclass": """
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
    def main(jit):
        return jit(lambda x: x.sin() + 1)(torch.ones(2).as_subclass(Tagged))
    """,
    "disabled function": """
    @graphlift.disable
    def outside(x):
        return x + 1
    def main(jit):
        return jit(lambda x: outside(x * 2) * 3)(torch.ones(2))
    """,
    "lock": """
    import threading
    lock, log = threading.Lock(), []
    def f(x):
        with lock:
            log.append(x + 1)
    def main(jit):
        return jit(f)(torch.ones(2)), log
    """,
    "variants that differ deep inside": """
    def f(x, box):
        for _ in range(300):
            x = x + 1
        return x * len(box[0][0][0][0][0])
    def main(jit):
        compiled = jit(f)
        return [compiled(torch.ones(2), [[[[["a" * n]]]]]) for n in range(7)]
    """,
}
COMPILED = ["module", "changing sizes", "overlapping inputs", "function mode"]


@pytest.mark.parametrize("name", RESTORED)
def test_a_second_process_captures_nothing(name):
    assert_restored(RESTORED[name])


@pytest.mark.parametrize(
    "name", [name if name in COMPILED else pytest.param(name, marks=pytest.mark.slow) for name in RESTORED]
)
def test_a_stored_graph_goes_through_aot_autograd(name):
    assert_restored(RESTORED[name], backend="aot_eager")


REGIONS = {
    "checkpoint": "torch.utils.checkpoint.checkpoint(g, x, use_reentrant=False)",
    "cond": "torch.cond(x.sum() > 0, g, lambda x: x - 1, (x,))",
    "vmap": "torch.vmap(g)(x)",
    "grad": "torch.func.grad(lambda x: g(x).sum())(x)",
    "own frame disabled": "outside(x) + 1",
    "default subclass": "g(x.as_subclass(Tagged))",
}
REGIONS_NOT_STORED = {
    "own frame disabled": "disable(recursive=False)",
    "default subclass": "an object of type set",
}


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_is_restored_or_explained_and_sees_an_edit(name):
    definitions = (
        "import torch.utils.checkpoint\nclass Tagged(torch.Tensor): pass\ndef g(x): return x * 2\n"
        "outside = graphlift.disable(lambda x: g(x), recursive=False)"
    )
    source = program(REGIONS[name], definitions)
    first, second = start(source), start(source)
    if name in REGIONS_NOT_STORED:
        assert REGIONS_NOT_STORED[name] in "".join(first.not_stored) and second.captures
    else:
        assert not first.not_stored and second.loads and not second.captures
    assert not second.warnings
    assert start(source.replace("x * 2", "x * 3")).seen != first.seen


@pytest.mark.parametrize("dynamic", [False, True])
def test_each_way_of_treating_sizes_is_restored(dynamic):
    assert_restored(RESTORED["changing sizes"], dynamic=dynamic)


def test_a_stored_graph_is_quantized_as_a_traced_one_is():
    def quantized():
        import torch

        import graphlift

        torch.manual_seed(0)
        layer, x = torch.nn.Linear(32, 64).requires_grad_(False), torch.randn(4, 32)
        compiled = graphlift.compile(layer, backend="int8")
        return compiled(x).tolist(), layer(x).tolist(), graphlift.explain(compiled).captures

    (first, exact, traced), (second, _, traced_again) = in_process(quantized), in_process(quantized)
    assert (traced, traced_again) == (1, 0)
    assert second == first != exact


@pytest.mark.slow
def test_inductor_compiles_nothing_in_a_second_process(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    source = """
    def main(jit):
        compiled, weight = jit(lambda x, w: (x * w + 1).relu()), torch.ones(4, requires_grad=True)
        for rows in (2, 3):
            compiled(torch.ones(rows, 4), weight).sum().backward()
        return weight.grad
    """

    def counted():
        from torch._dynamo.utils import counters

        counters.clear()
        captures = run(source, backend="inductor", options={"compile_threads": 1}).captures
        return (
            captures,
            counters["aot_autograd"]["autograd_cache_hit"],
            counters["inductor"]["fxgraph_cache_miss"],
        )

    assert in_process(counted)[:2] == (2, 0)
    assert in_process(counted) == (0, 2, 0)


def program(expression, definitions=""):
    return (
        f"{definitions}\ndef f(x):\n    return {expression}\ndef main(jit):\n    return jit(f)(torch.ones(2))"
    )


FUNCTION = """
class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * 2)
weight = torch.ones(2, requires_grad=True)
"""
OPERATOR = """
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2
known = torch._library.custom_ops.OPDEFS  # The program is run twice in a process.
double = known.get("restarts::double") or torch.library.custom_op("restarts::double", double, mutates_args=())
double.register_fake(torch.empty_like)
"""
NOT_STORED = {
    "id": ("x + (id(torch) % 7)", "", "the id of an object"),
    "id of a constant": ("x + (id(None) % 7)", "", "the id of an object"),
    "address in a text": ("x + 1, repr(f.__code__)", "", "the address of an object"),
    "hash of a string": ("x + hash('a') % 7", "", "a hash"),
    "hash of a tuple": ("x + hash((1, 'a')) % 7", "", "a hash"),
    "hash of a frozenset": ("x + hash(frozenset('ab')) % 7", "", "a hash"),
    "hash of an object": ("x + hash(torch) % 7", "", "the id of an object"),
    "order of a new set": ("x + 1, list({'a', 'b', str(1)})", "", "the order of a set"),
    "order of a constant set": ("x + 1, [each for each in {'a', 'b', 'c'}]", "", "the order of a set"),
    "text of a set": ("x + 1, str({'a', 'b'})", "", "the order of a set"),
    "pop from a set": ("x + 1, {'a', 'b'}.pop()", "", "the order of a set"),
    "enum as a key": ("x + {E.A: 2}[E.A]", "import enum\nE = enum.Enum('E', 'A')", "a hash"),
    "text": ("eval('x + 1', {'x': x})", "", "compiles text"),
    "constant result": (
        "x + answer()",
        "@torch.compiler.assume_constant_result\ndef answer():\n    return 2",
        "result is constant",
    ),
    "pure function": (
        "x + zlib.crc32(b'a')",
        "import zlib\ngraphlift.rules.pure(zlib.crc32)",
        "declared pure",
    ),
    "allowed function": (
        "g(x)",
        "@torch.compiler.allow_in_graph\ndef g(x): return -x",
        "allowed in the graph",
    ),
}


@pytest.mark.parametrize("name", NOT_STORED)
def test_what_may_differ_between_processes_is_not_stored(name):
    expression, definitions, why = NOT_STORED[name]
    first = start(program(expression, definitions))
    assert (first.captures, first.warnings, files()) == (1, [], [])
    assert why in first.not_stored[0]


def test_the_printed_report_says_why():
    def report():
        import torch

        import graphlift

        compiled = graphlift.compile(lambda x: x + hash("a") % 7, backend="eager")
        compiled(torch.ones(2))
        return str(graphlift.explain(compiled))

    assert "Not kept in the disk cache: it uses a hash" in in_process(report)


@pytest.mark.parametrize("stranger", ["object()", "[]", "lambda: 1", "torch.ones(1)", "frozenset('ab')"])
def test_an_unknown_part_of_a_segment_costs_a_trace_and_no_warning(stranger):
    source = f"""
    from graphlift_interpreter.segments.emitting import Body
    def finish(self, *args, finish=Body.finish, **kwargs):
        self.out.constant({stranger})
        return finish(self, *args, **kwargs)
    Body.finish = finish
    def main(jit):
        return jit(lambda x: x + 1)(torch.ones(2))
    """
    first = start(source)
    assert (first.captures, first.warnings, files()) == (1, [], [])
    assert "another process could not recognise" in first.not_stored[0]


def test_a_process_does_not_load_what_it_stored_itself():
    source = program("x + 1")
    assert in_process(lambda: [run(source).captures for _ in range(2)]) == [1, 1]


@pytest.mark.parametrize(
    ("expression", "definitions"),
    [
        ("Double.apply(x * weight)", FUNCTION),
        ("torch.ops.restarts.double(x)", OPERATOR),
        ("double(x)", OPERATOR),
        ("torch.ops.aten.sin(x)", ""),
        ("x + 1, copy.deepcopy([None, {'a': 1.5}])", "import copy"),
        ("g(x)", "import typing\ndef g(x):\n    def h(y: typing.Optional[int]): return -y\n    return h(x)"),
    ],
)
def test_custom_functions_operators_and_hints_are_restored(expression, definitions):
    first, second = (start(program(expression, definitions)) for _ in range(2))
    assert (first.not_stored, second.captures, second.seen) == ([], 0, first.seen)


def test_an_operator_whose_fake_kernel_has_changed_behind_a_helper_is_traced_again():
    definitions = """
SIZES = {"result": 2}
def ones(x: torch.Tensor) -> torch.Tensor:
    return x.new_ones(SIZES["result"])
known = torch._library.custom_ops.OPDEFS
ones = known.get("restarts::ones") or torch.library.custom_op("restarts::ones", ones, mutates_args=())
ones.register_fake(lambda x: x.new_empty(SIZES["result"]))
"""
    source = program("x + len(ones(x))", definitions)
    first, second = start(source), start(source.replace('"result": 2', '"result": 3'))
    assert not first.not_stored and second.captures and second.seen != first.seen


def test_an_operator_that_was_missing_is_seen_in_a_process_that_has_it():
    expression = "x + hasattr(torch.ops.restarts, 'double')"
    blank = "\n" * OPERATOR.count("\n")
    assert start(program(expression, blank)).seen != start(program(expression, OPERATOR)).seen
