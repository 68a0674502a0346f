"""What generated programs may call. A reproduction holds a copy of the parts that it uses."""

import contextlib
import types

import torch
from torch.nn import functional as F
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

import graphlift

# Used only by programs.
__all__ = ["F", "checkpoint", "flex_attention", "graphlift"]

facts = []
kept = []
hooked = {}
knob = types.SimpleNamespace(scale=1.0)


def start():
    facts.clear()
    kept.clear()
    hooked.clear()
    knob.scale = 1.0


def sample(*shape, dtype=torch.float32, layout="plain", fill="normal", grad=False):
    values = torch.randn(shape)
    if fill != "normal":
        values = {"whole": (values * 2).round(), "zeros": values * 0, "ones": values * 0 + 1}[fill]
    values = (values if dtype.is_floating_point else values * 3).to(dtype)
    if layout == "permuted" and len(shape) == 4:
        values = values.contiguous(memory_format=torch.channels_last)
    elif layout == "permuted" and len(shape) > 1:
        values = values.transpose(0, -1).contiguous().transpose(0, -1)
    elif layout == "strided":
        values = torch.stack([-values, values], -1)[..., 1]
    elif layout == "offset":
        values = torch.stack([-values, values, -values])[1]
    elif layout == "expanded" and shape:
        values = values[:1].expand(shape)
    return values.detach().requires_grad_(grad and dtype.is_floating_point)


def network(m, fill="normal"):
    net = torch.nn.Module()
    for name in ("w0", "w1", "w2"):
        net.register_parameter(name, torch.nn.Parameter(sample(m, m) / 2))
    net.bias = torch.nn.Parameter(sample(m, fill=fill))
    net.register_buffer("mean", sample(m, fill=fill))
    net.register_buffer("var", torch.ones(m))
    net.register_buffer("count", torch.tensor(0))
    return net


def indices(n, bad):
    """Each row once, and if `bad`, one that is not there in place of the last."""
    index = torch.randperm(n)
    if bad:
        index[-1:] = 99_999
    return index


@contextlib.contextmanager
def setting(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def around(mode):
    return {
        "plain": contextlib.nullcontext,
        "no_grad": torch.no_grad,
        "inference": torch.inference_mode,
        "autocast": lambda: torch.autocast("cpu", dtype=torch.bfloat16),
        "float64": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
        "threads": lambda: setting(torch.get_num_threads, torch.set_num_threads, 2),
        "precision": lambda: setting(
            torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
        ),
    }[mode]()


def modes():
    return {
        "grad": torch.is_grad_enabled(),
        "inference": torch.is_inference_mode_enabled(),
        "autocast": torch.is_autocast_enabled("cpu"),
        "autocast dtype": torch.get_autocast_dtype("cpu"),
        "default dtype": torch.get_default_dtype(),
    }


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return error


def weigh(x):
    """A loss to which each element matters differently."""
    return (x * torch.arange(1, x.numel() + 1).remainder(7).sub(2.5).view(x.shape)).sum()


def packed(x):
    return x.clone(memory_format=torch.contiguous_format)


def noting(name):
    return lambda grad: hooked.setdefault(name, []).append(grad if grad is None else grad.detach().clone())


def parts(thing, path=""):
    """Each tensor or plain value in `thing`, with the way to it."""
    if isinstance(thing, torch.nn.Module):
        thing = thing.state_dict(keep_vars=True)
    if isinstance(thing, (list, tuple)):
        thing = dict(enumerate(thing))
    if not isinstance(thing, dict):
        return [(path, thing)]
    return [part for key, item in thing.items() for part in parts(item, f"{path} {key}".lstrip())]


def see(label, **things):
    for path, part in parts(things):
        if isinstance(part, torch.Tensor):
            layout = part.dtype, tuple(part.shape), part.stride(), part.requires_grad
            part = f"{part.flatten()[:16].tolist()} {layout}"
        print(f"{label}: {path} = {part!r}")


def grads(**things):
    """The `.grad` of each tensor that can have one, and what hooks have seen."""
    tensors = [(path, x) for path, x in parts(things) if isinstance(x, torch.Tensor)]
    found = {path: x.grad for path, x in tensors if x.is_leaf or x.retains_grad}
    return found | {f"hook {name}": hooked[name] for name in sorted(hooked)}


def export(function, *arguments):
    """Whether torch.export leaves the first size of the first argument free."""

    class Exported(torch.nn.Module):
        def forward(self, x):
            return function(x, *arguments[1:])

    program = torch.export.export(Exported(), arguments[:1], dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    return bool(program.range_constraints)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad


class Same(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-0.5, 0.5)


class Round(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y, scale):
        ctx.save_for_backward(x, y)
        ctx.scale = scale
        return x * y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return grad * y * ctx.scale, grad * x if ctx.needs_input_grad[1] else None, None


class Knob(torch.autograd.Function):
    """Its backward reads what may have changed since its forward."""

    @staticmethod
    def forward(ctx, x):
        return x * knob.scale

    @staticmethod
    def backward(ctx, grad):
        return grad * knob.scale


class Unsaved(torch.autograd.Function):
    """It keeps a tensor out of autograd's sight, so its backward sees later writes."""

    @staticmethod
    def forward(ctx, x, y):
        ctx.y = y.detach()
        return x + 1

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.y.sum(), None


class Fork(torch.autograd.Function):
    """Its backward can tell which results were used."""

    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, left, right):
        if left is None or right is None:
            return right if left is None else left * 5
        return left + right


class Signed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        sign = x.sign()
        ctx.mark_non_differentiable(sign)
        return x.abs(), sign

    @staticmethod
    def backward(ctx, grad, unused):
        return grad + unused + 1


class Noisy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad + torch.rand(grad.shape)


class DoubleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 3
