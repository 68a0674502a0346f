"""Whole training steps inside one compiled function, against the same steps in eager."""

import contextlib
import logging
import math
import weakref

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import graphlift
from compiled import Counting, check

log = logging.getLogger("training")
OPTIMIZERS = {
    "AdamW": lambda weights: optim.AdamW(weights, 1e-2),
    "SGD": lambda weights: optim.SGD(weights, 1e-1, momentum=0.9, nesterov=True),
}
SCHEDULERS = {
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 50),
    "warm-up": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 20)),
}


class Run:
    """What a training script holds."""

    def __init__(self, optimizer="AdamW", scheduler="cosine"):
        torch.manual_seed(0)
        self.model = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, 3)
        )
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())
        self.scheduler = SCHEDULERS[scheduler](self.optimizer)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=3)
        self.steps, self.losses, self.smoothed = 0, [], 0.0
        self.average = [weight.detach().clone() for weight in self.model.parameters()]

    def loss(self, x, y):
        return nn.functional.cross_entropy(self.model(x), y)


def usual_step(run, x, y):
    run.optimizer.zero_grad()
    loss = run.loss(x, y)
    loss.backward()
    norm = nn.utils.clip_grad_norm_(run.model.parameters(), 0.5)
    run.optimizer.step()
    run.scheduler.step()
    run.steps += 1
    run.losses.append(loss.item())
    log.info("step %d: loss %.4f, rate %g", run.steps, loss.item(), run.scheduler.get_last_lr()[0])
    print(f"{run.steps}: {loss.item():.4f}, norm {norm:.3f}, rate {run.optimizer.param_groups[0]['lr']:.2e}")


def train(step, run, steps=50, after_each=lambda: None):
    for _ in range(steps):
        x = torch.randn(16, 4)
        step(run, x, x[:, :3].argmax(1))
        after_each()
    return run


def compare(step, *, backend="eager", steps=50, settled_after=2, **choices):
    """Train both ways. After `settled_after` steps, nothing more may be captured."""
    counting, captures = Counting(backend), []
    compiled = graphlift.compile(step, backend=counting)
    expected = train(step, Run(**choices), steps)
    found = train(
        compiled, Run(**choices), steps, lambda: captures.append(graphlift.explain(compiled).captures)
    )
    exactly = {"rtol": 0, "atol": 0} if backend == "eager" else {}
    torch.testing.assert_close(torch.tensor(found.losses), torch.tensor(expected.losses), **exactly)
    if backend == "eager":
        torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict(), **exactly)
        torch.testing.assert_close(found.average, expected.average, **exactly)
    assert (found.steps, found.smoothed) == (expected.steps, pytest.approx(expected.smoothed))
    assert len(found.losses) >= steps and counting.ops >= 6 * steps
    assert captures[settled_after - 1] == captures[-1], graphlift.explain(compiled)
    return counting


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize(("optimizer", "scheduler"), [("AdamW", "cosine"), ("SGD", "warm-up")])
def test_a_whole_step_equals_eagers_and_settles(optimizer, scheduler, backend, caplog, capsys):
    with caplog.at_level(logging.INFO, log.name):
        choices = {
            "optimizer": optimizer,
            "scheduler": scheduler,
            "settled_after": 2 if optimizer == "AdamW" else 20,
        }
        assert compare(usual_step, backend=backend, **choices).graphs == 2
    for lines in (caplog.messages, capsys.readouterr().out.splitlines()):
        assert len(lines) == 100 and (backend != "eager" or lines[:50] == lines[50:])


def with_a_rate_set_by_hand(run, x, y):
    run.steps += 1
    for group in run.optimizer.param_groups:
        group["lr"] = 0.01 * run.steps**-0.5 * (1 + math.cos(math.pi * run.steps / 20))
    loss = run.loss(x, y) * (1 + 1 / run.steps)
    loss.backward()
    run.optimizer.step()
    run.model.zero_grad()
    run.losses.append(float(loss.detach()))
    assert math.isfinite(run.losses[-1])
    run.smoothed = 0.9 * run.smoothed + 0.1 * round(math.exp(run.losses[-1]), 3)


def with_an_update_written_out(run, x, y):
    run.steps += 1
    loss = run.loss(x, y)
    loss.backward()
    with torch.no_grad():
        for weight, average in zip(run.model.parameters(), run.average):
            weight -= 0.1 / run.steps * weight.grad
            weight.grad = None
            average.lerp_(weight, 1 / (run.steps + 1))
    run.losses.append(loss.item())


def with_gradients_asked_for(run, x, y):
    loss, weights = run.loss(x, y), list(run.model.parameters())
    for weight, grad in zip(weights, torch.autograd.grad(loss, weights)):
        weight.data.add_(grad.clamp(-0.1, 0.1), alpha=-0.1)
    run.losses.append(loss.item())


def with_mixed_precision(run, x, y):
    with torch.autocast("cpu", torch.bfloat16):
        loss = run.loss(x, y)
    run.scaler.scale(loss).backward()
    run.scaler.unscale_(run.optimizer)
    nn.utils.clip_grad_value_(run.model.parameters(), 0.5)
    run.scaler.step(run.optimizer)
    run.scaler.update()
    run.optimizer.zero_grad(set_to_none=False)
    run.losses.append(loss.item())


def with_micro_batches(run, x, y):
    for inputs, labels in zip(x.chunk(4), y.chunk(4)):
        loss = run.loss(inputs, labels) / 4
        if not torch.isfinite(loss):
            continue
        loss.backward()
        run.losses.append(loss.item())
    run.optimizer.step()
    run.optimizer.zero_grad()


def with_accumulation(run, x, y):
    loss = run.loss(x, y)
    loss.backward()
    run.steps += 1
    if run.steps % 3 == 0:
        run.optimizer.step()
        run.scheduler.step()
        run.optimizer.zero_grad()
    run.losses.append(loss.item())


@pytest.mark.parametrize(
    ("step", "settled_after"),
    [
        (with_a_rate_set_by_hand, 2),
        (with_an_update_written_out, 2),
        (with_gradients_asked_for, 2),
        (with_mixed_precision, 2),
        (with_micro_batches, 2),
        (with_accumulation, 6),
    ],
)
def test_other_ways_to_write_a_step(step, settled_after):
    compare(step, steps=20, settled_after=settled_after)


def test_arithmetic_on_a_loss_raises_where_python_does():
    def perplexity(x):
        try:
            return x * math.exp(x.sum().item()), math.isnan(math.log(x.sum().item()))
        except (OverflowError, ValueError) as error:
            return x + 1, str(error)

    check(perplexity, *[(torch.tensor([v]),) for v in (1.0, 2.0, 1e4, -1.0, math.nan, 3.0)], fullgraph=False)


def test_a_whole_loop_over_a_loader_takes_as_many_graphs_however_long():
    def epoch(run, loader):
        for number, (x, y) in enumerate(loader):
            usual_step(run, x, y)
            run.smoothed += run.losses[-1] / (number + 1)

    def results(function, size):
        run, x = Run(), torch.randn(size, 4)
        data = torch.utils.data.TensorDataset(x, x[:, :3].argmax(1))
        function(run, torch.utils.data.DataLoader(data, batch_size=8, shuffle=True))
        return run.losses, run.smoothed

    counts = []
    for size in (48, 240):
        counting = Counting()
        compiled = graphlift.compile(epoch, backend=counting)
        assert results(compiled, size) == results(epoch, size) and counting.ops >= 6 * size // 8
        report = graphlift.explain(compiled)
        counts.append((counting.graphs, report.captures + report.loads))
    assert counts[0] == counts[1] and counts[0][0] == 2


@pytest.mark.parametrize("start", ["zero_grad", "a look at a gradient", "work"])
def test_old_gradients_are_freed_before_the_graph_only_if_nothing_could_tell(start):
    table, old, were_alive = nn.Embedding(256, 64), [], []
    optimizer = optim.SGD(table.parameters(), 0.1)

    def backend(module, _):
        def run(*inputs):
            were_alive.append(bool(old) and old[-1]() is not None)
            return module(*inputs)

        return run

    @graphlift.compile(backend=backend, fullgraph=True)
    def step(index):
        kept = table.weight.grad if start == "a look at a gradient" else None
        early = table(index) if start == "work" else None
        optimizer.zero_grad()
        try:
            (table(index) if early is None else early).sum().backward()
        except IndexError:
            return kept

    for _ in range(3):
        step(torch.tensor([1]))
        old.append(weakref.ref(table.weight.grad))
    assert were_alive[-1] is (start != "zero_grad")

    before, returned = table.weight.grad, None
    with contextlib.suppress(IndexError):
        returned = step(torch.tensor([999]))
    assert table.weight.grad is (before if start == "work" else None)
    assert returned is (before if start == "a look at a gradient" else None)
