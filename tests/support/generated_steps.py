"""Training steps made from a seed: a model, an optimizer, its options, a schedule, a change in mid-run."""

import copy
import random
import warnings

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler as schedules

import graphlift

STEPS = 9


class Lion(optim.Optimizer):
    """An optimizer that torch does not know."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight]
                state["count"] = state.get("count", 0) + 1
                mean = state.setdefault("mean", torch.zeros_like(weight))
                weight.data.add_(
                    mean.lerp(weight.grad, 0.1).tanh(), alpha=-group["lr"] / (1 - 0.9 ** state["count"])
                )
                mean.lerp_(weight.grad, 0.01)


COMMON = {"weight_decay": [0, 0.1], "maximize": [False, False, True], "foreach": [None, True]}
FUSED = {**COMMON, "fused": [None, None, True]}
OPTIMIZERS = {
    optim.SGD: {**FUSED, "momentum": [0, 0.9]},
    optim.Adam: {**FUSED, "amsgrad": [False, True]},
    optim.AdamW: FUSED,
    optim.Adagrad: {**FUSED, "lr_decay": [0, 0.1]},
    optim.RMSprop: {**COMMON, "centered": [False, True], "momentum": [0, 0.5]},
    **dict.fromkeys(
        (optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam, optim.ASGD, optim.Adafactor), COMMON
    ),
    optim.Rprop: {"foreach": [None, True]},
    optim.Muon: {"nesterov": [False, True]},
    Lion: {},
}
SCHEDULES = {
    "none": lambda optimizer: None,
    "step": lambda optimizer: schedules.StepLR(optimizer, 3, 0.5),
    "cosine": lambda optimizer: schedules.CosineAnnealingLR(optimizer, 20),
    "exponential": lambda optimizer: schedules.ExponentialLR(optimizer, 0.9),
    "linear": lambda optimizer: schedules.LinearLR(optimizer, total_iters=30),
    "one cycle": lambda optimizer: schedules.OneCycleLR(optimizer, 0.02, 100, cycle_momentum=False),
}
MODELS = {
    "plain": lambda: nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)),
    "normed": lambda: nn.Sequential(
        nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 3)
    ),
}
STYLES = ("usual", "accumulating", "kept gradients", "scaled", "penalty", "by value", "averaged")
CHANGES = ("none", "rate", "freeze", "group", "reload", "batch", "hook", "error")


class Run:
    def __init__(self, seed):
        pick = random.Random(seed).choice
        kind = list(OPTIMIZERS)[seed % len(OPTIMIZERS)]
        options = {name: pick(values) for name, values in OPTIMIZERS[kind].items()}
        options |= {"foreach": None} if options.get("fused") else {}
        self.style, self.change, model, schedule = map(pick, (STYLES, CHANGES, [*MODELS], [*SCHEDULES]))
        self.name = f"{seed}: {kind.__name__}({options}), {model}, {schedule}, {self.style}, {self.change}"
        torch.manual_seed(seed)
        self.model, self.extra = MODELS[model](), nn.Parameter(torch.ones(1, 3))
        weights = [each for each in self.model.parameters() if kind is not optim.Muon or each.ndim == 2]
        self.optimizer = kind(weights, lr=0.01, **options)
        self.schedule, self.scaler = SCHEDULES[schedule](self.optimizer), torch.amp.GradScaler("cpu", 8.0)
        self.average, self.heard, self.rows = [each.detach().clone() for each in weights], [], 8

    def loss(self, x, y):
        return F.cross_entropy(self.model(x) * self.extra, y)

    def disturb(self):
        first = self.optimizer.param_groups[0]
        if self.change == "rate":
            first["lr"] = 0.003
        elif self.change == "freeze":
            first["params"][0].requires_grad_(False)
        elif self.change == "group" and self.schedule is None:
            self.optimizer.add_param_group({"params": [self.extra]})
        elif self.change == "reload":
            self.optimizer.load_state_dict(copy.deepcopy(self.optimizer.state_dict()))
        elif self.change == "batch":
            self.rows = 6
        elif self.change == "hook":
            first["params"][-1].register_hook(lambda grad: self.heard.append(grad.sum()) or grad * 2)
            self.optimizer.register_step_post_hook(lambda *told: self.heard.append(torch.zeros(())))

    def state(self):
        state = self.optimizer.state_dict()
        counts = self.schedule and {
            k: v for k, v in self.schedule.state_dict().items() if type(v) in (int, float)
        }
        return {
            "weights": [self.model.state_dict(), self.extra, self.average, self.heard],
            "grads": [each.grad for each in (*self.model.parameters(), self.extra)],
            "state": [state["state"], [each["lr"] for each in state["param_groups"]], counts or {}],
            "others": [self.scaler.get_scale(), torch.rand(1)],
        }


def step(run, x, y):
    run.optimizer.zero_grad(set_to_none=run.style != "kept gradients")
    if run.style == "accumulating":
        run.loss(x.flip(0), y).backward()
    loss = run.loss(x.requires_grad_() if run.style == "penalty" else x, y)
    if run.style == "penalty":
        loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
    if run.style == "scaled":
        run.scaler.scale(loss).backward()
        run.scaler.step(run.optimizer)
        run.scaler.update()
    else:
        loss.backward()
        clip = nn.utils.clip_grad_value_ if run.style == "by value" else nn.utils.clip_grad_norm_
        clip(run.model.parameters(), 0.5)
        run.optimizer.step()
    if run.schedule is not None:
        run.schedule.step()
    if run.style == "averaged":
        with torch.no_grad():
            torch._foreach_lerp_(run.average, run.optimizer.param_groups[0]["params"], 0.1)
    return loss.detach()


def trained(seed, function):
    run, states = Run(seed), []
    for number in range(STEPS):
        if number == 5:
            run.disturb()
        x, y = torch.randn(run.rows, 4), torch.randint(3, (run.rows,))
        try:
            loss = function(run, x, y + 7 if number == 5 and run.change == "error" else y)
        except IndexError:
            loss = None
        states.append(copy.deepcopy([loss, run.state()]))
    return states


def compare(seed, backend):
    """Raises unless every step leaves what eager's does. Gives the report."""
    compiled = graphlift.compile(step, backend=backend)
    tolerance = {"rtol": 0, "atol": 0} if backend == "eager" else {"rtol": 2e-2, "atol": 2e-3}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        found, expected = trained(seed, compiled), trained(seed, step)
    torch.testing.assert_close(found, expected, **tolerance, msg=lambda text: f"{Run(seed).name}\n{text}")
    return graphlift.explain(compiled)
