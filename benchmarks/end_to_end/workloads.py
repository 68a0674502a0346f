"""What is timed. Each function takes a device, and gives a `Workload`. Only `minilm` downloads anything."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import nn

_NARROW = {"vocab_size": 2048, "hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


class Workload(NamedTuple):
    compiled: Callable
    """What is handed to a compiler."""
    use: Callable[[Callable], torch.Tensor]
    """One unit of work with what the compiler gave."""


def _on_tokens(model, device, *, trains, **options):
    ids = torch.randint(8, 1000, (2, 32), device=device)

    def use(called):
        with torch.set_grad_enabled(trains):
            hidden = called(input_ids=ids, **options).last_hidden_state
        if trains:
            called.zero_grad()
            hidden[..., 0].sum().backward()
        return hidden.detach()

    return Workload(model.eval().to(device), use)


def llama(device, *, trains=False, layers=24):
    config = transformers.LlamaConfig(**_NARROW, num_hidden_layers=layers, num_key_value_heads=2)
    return _on_tokens(transformers.LlamaModel(config), device, trains=trains, use_cache=not trains)


def bert(device, *, trains=False):
    config = transformers.BertConfig(**_NARROW, **_NO_DROPOUT, num_hidden_layers=24)
    return _on_tokens(transformers.BertModel(config, add_pooling_layer=False), device, trains=trains)


def minilm(device):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return _on_tokens(model, device, trains=False)


def decoding(device, layers=4):
    """One token of a small Llama with a static cache."""
    config = transformers.LlamaConfig(**_NARROW, num_hidden_layers=layers, num_key_value_heads=2)
    model = transformers.LlamaForCausalLM(config).eval().to(device)
    cache = transformers.StaticCache(config=config, max_cache_len=1024)
    ids = torch.arange(8, 24, device=device)[None]
    with torch.no_grad():
        model(ids, past_key_values=cache)

    @torch.no_grad()
    def use(called):
        return called(ids[:, :1], past_key_values=cache).logits.clone()

    return Workload(model, use)


def _perceptron(*widths):
    layers = [part for pair in itertools.pairwise(widths) for part in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def policy_step(device):
    """A clipped policy gradient for discrete actions, with a value function."""
    networks = nn.ModuleList([_perceptron(8, 64, 64, 4), _perceptron(8, 64, 64, 1)]).to(device)
    optimizer = torch.optim.Adam(networks.parameters(), 2.5e-4)
    states, returns = torch.randn(64, 8, device=device), torch.randn(64, device=device)
    actions, earlier = torch.randint(4, (64,), device=device), torch.full((64,), -1.4, device=device)

    def step(states, actions, earlier, returns):
        choice, values = (
            torch.distributions.Categorical(logits=networks[0](states)),
            networks[1](states)[:, 0],
        )
        gain, change = returns - values.detach(), (choice.log_prob(actions) - earlier).exp()
        objective = torch.minimum(gain * change, gain * change.clamp(0.9, 1.1)) + 0.02 * choice.entropy()
        loss = (returns - values).square().mean() - objective.mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(networks.parameters(), 0.5)
        optimizer.step()
        return loss.detach()

    return Workload(step, lambda called: called(states, actions, earlier, returns).clone())


def physics_step(device):
    """A network that learns to solve u'' = -u, which takes gradients of gradients."""
    network, points = _perceptron(1, 32, 32, 1).to(device), torch.rand(128, 1, device=device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)

    def step(points):
        x = points.clone().requires_grad_()
        u = network(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        loss = (curvature + u).square().mean() + (network(torch.zeros_like(x[:1])) - 1).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss.detach()

    return Workload(step, lambda called: called(points).clone())


def _language_step(model):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def step(forward, ids):
        optimizer.zero_grad()
        logits = forward(ids, use_cache=False).logits
        loss = F.cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def language_step(device):
    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**_NARROW | sizes)).to(device)
    ids = torch.randint(256, (2, 16), device=device)
    step = _language_step(model)
    return Workload(step, lambda called: called(model, ids).clone())


def distilgpt2(device, *, whole):
    """Only the model is compiled, unless `whole`."""
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval().to(device)
    ids = torch.randint(50000, (4, 128), device=device)
    step = _language_step(model)
    if whole:
        return Workload(step, lambda called: called(model, ids))
    return Workload(model, lambda called: step(called, ids))


WORKLOADS = {
    "Llama, 24 layers": llama,
    "Llama, 96 layers": lambda device: llama(device, layers=96),
    "BERT, 24 layers": bert,
    "MiniLM": minilm,
    "Llama, 24 layers, with backward": lambda device: llama(device, trains=True),
    "BERT, 24 layers, with backward": lambda device: bert(device, trains=True),
    "Llama, 4 layers": lambda device: llama(device, layers=4),
    "Decoding a token": decoding,
    "Policy gradient": policy_step,
    "Physics-informed network": physics_step,
    "Small language model": language_step,
    "distilgpt2, whole step": lambda device: distilgpt2(device, whole=True),
    "distilgpt2, model alone": lambda device: distilgpt2(device, whole=False),
}
