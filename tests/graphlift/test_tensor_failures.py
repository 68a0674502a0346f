"""A graph that raises: what came before has happened once, what comes after never, and handlers run."""

import torch

from graphlift.tracing.writes import SMALL
from scenarios import Cases, attempt, compare, leaf, table, whole

GOOD, BAD = torch.tensor([1]), torch.tensor([99])
CASES = Cases()


@torch.library.custom_op("graphlift_failures::checked", mutates_args=())
def checked(index: torch.Tensor) -> torch.Tensor:
    if index.max() > 9:
        raise ValueError("too large")
    return index.clone()


checked.register_fake(torch.empty_like)

FAILURES = {
    "index": lambda i: torch.ones(3)[i],
    "embedding": lambda i: torch.nn.functional.embedding(i, torch.ones(3, 2)),
    "target": lambda i: torch.nn.functional.nll_loss(torch.ones(1, 3), i),
    "division": lambda i: i // (99 - i),
    "singular": lambda i: torch.linalg.inv((i < 9).float().view(1, 1)),
    "not_finite": lambda i: torch.linalg.svdvals(torch.ones(2, 2) * (9 - i).sqrt()).shape,
    "deviation": lambda i: torch.normal(torch.ones(1), 9.0 - i).shape,
    "assertion": lambda i: torch._assert_async(i < 9),
    "custom": checked,
}
BEFORE = {
    "small": lambda: whole(3),
    "large": lambda: torch.zeros(SMALL + 1),
    "with_history": lambda: leaf(3) * 1,
    "integers": lambda: torch.arange(3),
}


def handled(fail, make, change):
    def function(state, index, log):
        log.append(torch.rand(1))
        change(state)
        try:
            with torch.no_grad(), torch.autocast("cpu"):
                fail(index)
            state.mul_(2)
        except (IndexError, RuntimeError, ValueError) as error:
            log.append((repr(error), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))
        finally:
            log.append(state.sum())

    def scenario(jit):
        compiled, log = jit(function), []
        return [attempt(compiled, make(), index, log) for index in (GOOD, BAD, GOOD)], log

    return scenario


def bump(state):
    state.add_(1)


CASES.update({name: handled(fail, BEFORE["large"], bump) for name, fail in FAILURES.items()})
CASES.update({name: handled(FAILURES["index"], make, bump) for name, make in BEFORE.items()})
CASES["reshaped"] = handled(FAILURES["index"], BEFORE["small"], lambda state: state.unsqueeze_(0))
CASES["given_history"] = handled(FAILURES["index"], BEFORE["small"], lambda x, w=leaf(3): x.add_(w))
CASES["expanded"] = handled(FAILURES["index"], lambda: whole(3).expand(2, 3), lambda x: x[0].add_(1))


def unhandled(make, **options):
    def function(state, index):
        state.add_(1)
        picked = torch.ones(3)[index] + torch.rand(1)
        state.add_(10)
        return picked

    def scenario(jit):
        compiled = jit(function, **options)
        return [(attempt(compiled, state := make(), index), state.sum()) for index in (GOOD, BAD, GOOD)]

    return scenario


CASES.update({f"unhandled_{name}": unhandled(make) for name, make in BEFORE.items()})


@CASES
def an_input_that_grows_large(jit):
    sizes = iter((4, SMALL + 1, 5))
    scenario = handled(FAILURES["index"], lambda: torch.zeros(next(sizes)), bump)
    return scenario(lambda function: jit(function, dynamic=True))


@CASES
def an_input_that_is_written_later_shares_the_memory(jit):
    def function(first, second, index):
        try:
            first.add_(1)
            torch.ones(3)[index]
        except IndexError:
            first.mul_(2)
        second.sub_(5)

    compiled, x = jit(function), torch.zeros(4)
    return [attempt(compiled, x[:2], x[2:], index) for index in (GOOD, BAD)], x


@CASES
def an_input_that_is_read_shares_the_memory_that_is_overwritten(jit):
    def function(target, source, index):
        try:
            target.copy_(source + 1)
            return torch.ones(3)[index]
        except IndexError:
            return None

    compiled, x = jit(function), torch.zeros(SMALL + 2)
    return [attempt(compiled, x[1:], x[:-1], index) for index in (GOOD, BAD)], x[:4]


@CASES
def an_assignment_that_nobody_reads_fails(jit):
    def function(x, index):
        (x * 2)[index] = 1

    compiled = jit(function)
    return [attempt(compiled, whole(3), index) for index in (GOOD, BAD)]


@CASES
def inference_mode_ends_with_the_failure(jit):
    def function(x, index):
        with torch.inference_mode():
            return x[index]

    return attempt(jit(function), whole(), BAD), torch.is_inference_mode_enabled(), torch.is_grad_enabled()


@CASES
def a_write_that_was_never_reached_leaves_histories_valid(jit):
    x, w = whole(), leaf()
    loss = (x * w).sum()
    failure = attempt(jit(lambda x, index: x.add_(x[index])), x, BAD)
    return failure, attempt(loss.backward), w


MISTAKES = {
    "shapes": lambda x: x + x.t(),
    "product": lambda x: x @ x,
    "dtypes": lambda x: x @ x.t().double(),
    "layer_dtypes": lambda x: torch.nn.functional.linear(x.double(), x),
    "view": lambda x: x.t().view(-1),
    "dimension": lambda x: x.sum(2),
    "size": lambda x: x.size(2),
    "position": lambda x: x[2],
    "step": lambda x: x[::-1],
    "keyword": lambda x: x.sum(axes=0),
    "attribute": lambda x: x.nothing,
    "operand": lambda x: x + "1",
    "booleans": lambda x: (x > 0) - (x > 1),
    "mean_of_integers": lambda x: x.long().mean(),
    "no_kernel": lambda x: x.long().softmax(0),
    "cast_in_place": lambda x: x.long().add_(0.5),
    "overflow": lambda x: x.byte().fill_(1000),
    "negative_power": lambda x: x.long() ** -1,
    "float_index": lambda x: x[x],
    "empty_maximum": lambda x: x[:0].max(),
    "truth": lambda x: bool(x),
    "length": lambda x: len(x.sum()),
    "iteration": lambda x: [*x.sum()],
    "unpacking": lambda x: (lambda a, b, c: a)(*x),
    "devices": lambda x: x + torch.ones(2, 3, device="meta"),
    "unused_result": lambda x: (x @ x.t().double()).shape,
    "unused_without_kernel": lambda x: x.long().softmax(0).shape,
}


def mistaken(mistake):
    def function(x, log):
        log.append(x.add_(1).sum())
        return mistake(x)

    def scenario(jit):
        compiled, x, log = jit(function), whole(), []
        return attempt(compiled, x, log), attempt(compiled, x, log), x, log

    return scenario


CASES.update({f"wrong_{name}": mistaken(mistake) for name, mistake in MISTAKES.items()})
CASES["a_warning_comes_once"] = lambda jit: jit(torch.nn.functional.mse_loss)(whole(2), whole(2, 1)).shape


@table(CASES)
def test_as_in_eager(case, backend):
    compare(case, backend)
