"""Python numbers that come from tensors, and checks that only raise."""

import logging
import math

import pytest
import torch
from torch import distributions

import graphlift
from compiled import Counting, check

BACKENDS = ["eager", "aot_eager"]
FLOATS = [(torch.tensor([1.5, 2.0, 0.25]),), (torch.tensor([4.0, 0.5, 3.0]),)]
INTS = [(torch.tensor([3, 1, 2]),), (torch.tensor([5, 4, 1]),)]


def breaks_of(compiled):
    return [each.reason.code for each in graphlift.explain(compiled).breaks]


USES = {
    "returned": lambda x: (x.sum().item(), x.tolist(), float(x[0]), int(x[1]), bool(x[2]), not x[0]),
    "arithmetic": lambda x: -x[0].item() * 2 + abs(x[1].item()) / 3 - x[2].item() // 2 + x[0].item() % 2,
    "powers": lambda x: (x[0].item() ** 2, x[1].item() ** 0.5, 2 ** x[2].item()),
    "math": lambda x: (math.sqrt(x[0].item()), math.ceil(x[1].item()), round(x[2].item(), 1), math.log(x[0])),
    "extremes": lambda x: (max(x[0].item(), x[1].item()), min(x.tolist()), sum((x * 2).tolist())),
    "comparisons": lambda x: (x[0].item() > 2, (x[0].item() > 2) & (x[1].item() < 3), x[1].item() == 1),
    "operands": lambda x: (x * x.max().item(), x[0].item() / x, x.clamp(max=x[1].item()), x * bool(x[0] > 3)),
    "constructors": lambda x: (torch.full((2,), x[0].item()), torch.tensor([x[1].item(), 1])),
    "relisted": lambda x: torch.tensor(x.tolist()[::-1]),
    "nested": lambda x: x.expand(2, 3).tolist()[1][2],
    "tests": lambda x: (torch.equal(x, x.flip(0)), x.allclose(x + 1, atol=2), x[0].is_nonzero(), 2 in x),
    "text": lambda x: (
        f"{x[0].item():.2f} {x.tolist()} {x[1].item()!r}",
        "%.1f, %s" % (x[0].item(), x),
        "{} {n:5.1f}".format(x[1], n=x[2].item()),
    ),
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("calls", [FLOATS, INTS], ids=["floats", "ints"])
def test_numbers_are_used_with_no_break(name, calls):
    assert check(USES[name], *calls).graphs <= 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_logged_number_is_read_after_the_graph(backend, caplog):
    def step(x, log):
        loss = (x * 2).sum()
        log.append(loss.item() / 2)
        print("loss", loss.item(), f"{loss.item():.3f}", [loss.tolist()])
        logging.getLogger("numbers").warning("loss %f", loss.item())
        return loss + 1

    (module,) = check(step, *[(x, []) for (x,) in FLOATS], graphs=1, backend=backend).modules
    assert "item" not in module.code
    assert [each for each in caplog.messages if each] == ["loss 7.500000"] * 2 + ["loss 15.000000"] * 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_number_is_what_the_tensor_held_at_that_line(backend):
    def function(x):
        y = x * 2
        before = x[0].item(), y[0].item(), y.tolist()
        x.add_(1)
        y.zero_()
        return before, x[0].item(), y

    check(function, *FLOATS, graphs=1, backend=backend)


def test_reading_an_input_needs_no_graph():
    check(lambda x, n: x.item() * n, *[(torch.tensor(1.5 * n), n) for n in (1, 2, 3)], graphs=0)


def test_a_list_is_changed_after_it_is_shown():
    def function(x):
        values = x.tolist()
        print(values)
        values.append(values[0] + 1)
        return values

    check(function, *INTS)


def test_a_list_that_is_only_passed_on_has_any_length():
    compiled = graphlift.compile(lambda x: (x + 1).tolist(), backend="eager", fullgraph=True)
    for length in (2, 3, 4, 5000):
        assert compiled(torch.arange(length)) == [*range(1, length + 1)]
    assert graphlift.explain(compiled).captures == 2


FAILING = {
    "division": lambda x: 1 / x[0].item(),
    "unused": lambda x: (1 % x[0].item(), x)[1],
    "nan": lambda x: int(x[0] / x[0]),
    "domain": lambda x: math.sqrt(x[0].item() - 1),
    "complex": lambda x: (x[0].item() - 1) ** 0.5,
    "overflow": lambda x: torch.full((1,), 1e9 * (2 - x[0].item()) ** 9, dtype=torch.int32),
    "several": lambda x: x.item(),
    "index": lambda x: x[int(x[0]) * -2 + 4],
}


@pytest.mark.parametrize("name", FAILING)
def test_python_fails_as_it_would(name):
    def function(x, log):
        log.append("before")
        x[1] += 1
        return FAILING[name](x)

    check(function, (torch.tensor([2.0, 1.0]), []), (torch.tensor([0.0, 1.0]), []))


def asserts(x):
    assert (x > 0).all(), f"the least is {x.min()}"
    return x.log()


def raises(x):
    if torch.isnan(x).any() or x.min() < 0:
        raise ValueError("bad: " + ", ".join(str(each) for each in x.tolist()))
    return x.log()


def chains(x):
    if not (0 <= x.min().item() <= 100 and not x.isinf().any()):
        raise ValueError
    return x.log()


def checks(x):
    torch._check(x.min().item() > 0, lambda: "not positive")
    torch._check_value(bool(x.sum() > 0))
    torch._assert(x.max() > 0, "no positive")
    torch._check_tensor_all(x > 0)
    return x.log()


def handles(x):
    try:
        return asserts(x)
    except AssertionError:
        return -x


@pytest.mark.parametrize("function", [asserts, raises, chains, checks, handles])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_stays_in_the_graph_and_raises_pythons_error(function, backend):
    def stateful(x, count, log):
        count += 1
        log.append(torch.rand(1))
        return function(x)

    values = [*FLOATS, (torch.tensor([1.0, -1.0, 2.0]),), FLOATS[0]]
    check(stateful, *[(x, torch.zeros(()), []) for (x,) in values], graphs=1, backend=backend)


def test_a_check_after_work_that_cannot_be_undone_is_a_break():
    def function(x):
        x.t_()
        assert x.sum() > 0
        return x + 1

    check(function, (torch.ones(2, 3),), (-torch.ones(2, 3),), fullgraph=False)
    with pytest.raises(graphlift.GraphBreakError, match="failure-order"):
        graphlift.compile(function, backend="eager", fullgraph=True)(torch.ones(2, 3))


DISTRIBUTIONS = {
    "normal": lambda p: distributions.Independent(distributions.Normal(p, p), 1),
    "categorical": lambda p: distributions.Categorical(probs=p),
    "logits": lambda p: distributions.OneHotCategorical(logits=p),
    "bernoulli": lambda p: distributions.Bernoulli(p),
    "beta": lambda p: distributions.Beta(p, p + 1),
    "gamma": lambda p: distributions.Gamma(p, 2.0),
    "uniform": lambda p: distributions.Uniform(0.0, p),
    "multivariate": lambda p: distributions.MultivariateNormal(p, torch.diag(p)),
    "squashed": lambda p: distributions.TransformedDistribution(
        distributions.Normal(p, p), [distributions.TanhTransform(cache_size=1)]
    ),
    "mixture": lambda p: distributions.MixtureSameFamily(
        distributions.Categorical(p), distributions.Laplace(p, p)
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distributions_are_captured_whole(name):
    def function(p):
        distribution = DISTRIBUTIONS[name](p)
        drawn = distribution.rsample() if distribution.has_rsample else distribution.sample()
        return drawn, distribution.log_prob(drawn)

    values = [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1], [0.5, math.nan, -1.0]]
    check(function, *[(torch.tensor(each),) for each in values], graphs=1)


def test_a_divergence_is_captured_whole():
    def function(p):
        return distributions.kl_divergence(distributions.Normal(p, 1.0), distributions.Normal(0.0, p))

    function(*FLOATS[0])
    check(function, *FLOATS, graphs=1)


BRANCHES = {
    "if": lambda x, n: x + n if n > 2 else x - n,
    "identity": lambda x, n: x + 1 if (n > 2) is True else x - 1,
    "loop": lambda x, n: [x * i for i in range(n % 2 + 1)],
    "index": lambda x, n: [x.neg, x.abs][n % 2](),
    "key": lambda x, n: {0: x, 1: -x}[n % 2] + 1,
    "mixed": lambda x, n: x * max(n, 2.5),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_real_branch_is_one_break_and_few_graphs(name):
    def function(x):
        return BRANCHES[name](x * 2, x[0].item()), x.sum().item()

    backend = check(function, *[(torch.tensor([n, 1]),) for n in range(12)], fullgraph=False)
    assert backend.graphs <= 4


def test_a_number_that_a_later_loop_branches_on_leaves_the_loop_whole():
    def layer(x, is_large):
        y = x.sin()
        return y * 2 if is_large else y

    def function(x):
        is_large = (x + 1).sum().item() > 9
        for _ in range(4):
            x = layer(x, is_large)
        return x.cos()

    assert check(function, (torch.ones(2),), (torch.zeros(2),), fullgraph=False).graphs == 2


def test_after_the_break_the_number_is_symbolic():
    def function(x):
        n = x.sum().item()
        y = x + 1 if n > 0 else x
        return y * n if n < 100 else y

    compiled = graphlift.compile(function, backend="eager")
    for n in range(1, 9):
        x = torch.tensor([0.5 * n])
        assert compiled(x) == function(x)
    assert graphlift.explain(compiled).captures == 2
    assert breaks_of(compiled) == ["tensor-data"]


def test_a_long_loop_that_reads_numbers_is_not_unrolled():
    def function(x, log):
        for _ in range(2000):
            x = x.cos()
            log.append(x.item())
        return x

    backend = check(function, (torch.ones(()), []), fullgraph=False)
    assert max(len(module.graph.nodes) for module in backend.modules) < 10


def test_a_loop_of_changing_length_stops_recompiling():
    def function(x, count):
        total = 0.0
        while count:
            total, count = total + x.sum().item(), count - 1
        return total

    compiled = graphlift.compile(function, backend=Counting())
    for length in range(1, 40):
        assert compiled(torch.ones(2), length) == 2 * length
    assert graphlift.explain(compiled).captures < 16


def test_a_subclass_hears_of_the_reading():
    class Heard(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            print(func.__name__)
            return super().__torch_function__(func, types, args, kwargs)

    def function(x):
        assert x.sum() > 0
        return x * x[0].item()

    x = torch.ones(2).as_subclass(Heard)
    check(lambda: function(x).tolist(), (), (), graphs=1)
