"""Sizes and numbers that vary: few graphs, and exact results."""

import random
import warnings

import pytest
import torch
import transformers
from torch.nn import functional

import graphlift
from compiled import Counting, check
from graphlift_interpreter.runtime.points import ENTRY_LIMIT

BACKENDS = pytest.mark.parametrize("backend", ["eager", "aot_eager"])


def tensors(*shapes):
    return [lambda shape=shape: (torch.rand(shape),) for shape in shapes]


@BACKENDS
@pytest.mark.parametrize(("dynamic", "graphs"), [(None, 2), (True, 1), (False, 4)])
def test_dynamic_says_when_sizes_become_symbolic(backend, dynamic, graphs):
    calls = tensors((3, 4), (5, 4), (6, 4), (9, 4))
    check(lambda x: x.sum(0) / len(x), *calls, dynamic=dynamic, graphs=graphs, backend=backend)


@pytest.mark.parametrize("mark", [graphlift.mark_dynamic, torch._dynamo.mark_dynamic])
def test_a_marked_dimension_is_symbolic_at_once(mark):
    def marked(length):
        x = torch.rand(2, length)
        mark(x, 1)
        return x

    backend = Counting()
    compiled = graphlift.compile(lambda x: x + torch.arange(x.size(1)), backend=backend)
    for x in map(marked, (3, 4, 9)):
        assert torch.equal(compiled(x), x + torch.arange(x.size(1)))
    assert backend.graphs == 1


@BACKENDS
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.squeeze(), x.squeeze().ndim),
        lambda x: x + torch.ones(4, 1) if len(x) in (1, 4) else x,
        lambda x: (x[1:], x[:3].shape, x[::2].shape, x[-2:].numel()),
        lambda x: (x.t().contiguous().stride(), x.t().is_contiguous(), x.t().reshape(-1)),
        lambda x: (x.chunk(2), len(x.split(3))),
        lambda x: torch.cat([x, x]).view(2, -1, x.shape[1] or 1) if x.numel() else x,
        lambda x: (x.new_zeros(int(len(x) * 0.5), max(len(x) - 3, 1)), len(x) / 4, len(x) ** 2),
        lambda x: functional.pad(x, (0, -x.shape[1] % 4)) * x.shape[1] ** -0.5,
        lambda x: [row * 2 for row in x],
        lambda x: (x + 1, x.shape[:1] + (2,), x.shape.numel(), f"{x.shape}", x.shape == (4, 3)),
    ],
)
def test_sizes_are_exact_at_zero_and_one(backend, function):
    shapes = [(5, 3), (4, 3), (1, 3), (2, 1), (7, 2), (1, 1), (0, 3), (4, 4), (2, 5)]
    check(function, *tensors(*shapes), dynamic=True, backend=backend)


@BACKENDS
def test_strides_and_offsets_that_change(backend):
    def views():
        base = torch.arange(120.0).view(10, 12)
        return [
            base[:4, :3],
            base[2:7, 1:5],
            base[:3, :5].t(),
            base[::2, ::3],
            base[:1, :4].expand(3, 4),
            base,
        ]

    calls = [lambda at=at: (views()[at],) for at in range(6)]
    check(lambda x: (x.flatten() * 2, x.stride(), x.is_contiguous()), *calls, dynamic=True, backend=backend)


def test_a_stride_alone_can_vary():
    calls = [lambda n=n: (torch.rand(2, n)[:, -1:],) for n in range(3, 9)]
    check(lambda x: x * 2, *calls, graphs=2)


@BACKENDS
def test_ints_and_floats_that_change_take_one_more_graph(backend):
    calls = [(torch.ones(8), n, n / 8) for n in (2, 3, 5, 6, 7)]
    check(lambda x, n, rate: (x[:n] * rate + n, n + 1, rate * 2), *calls, graphs=2, backend=backend)


def test_a_value_that_is_passed_along_or_used_as_a_key_is_not_fixed():
    table = {"a": 2, "b": 2, "c": 2, "d": 2}
    calls = [(torch.ones(2), key, object) for key in table] + [
        (torch.ones(2), "a", f"tag {n}") for n in range(5)
    ]
    check(lambda x, key, tag: (x * table[key], tag), *calls, graphs=1)


def test_a_growing_cache_does_not_recompile_for_each_token():
    config = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=2, n_head=2, eos_token_id=None)
    model, backend = transformers.GPT2LMHeadModel(config).eval(), Counting()
    twin = graphlift.compile(model, backend=backend, fullgraph=True)
    settings = {"max_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    for length in (4, 7, 5):
        prompt = torch.randint(1, 32, (1, length))
        assert torch.equal(twin.generate(prompt, **settings), model.generate(prompt, **settings))
    assert backend.graphs == 3


def test_inductor_serves_many_sizes_with_one_graph():
    layer, backend = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)), Counting("inductor")
    twin = graphlift.compile(layer, backend=backend, dynamic=True)
    for shape in ((2, 5, 4), (3, 9, 4), (6, 2, 4)):
        x = torch.rand(shape)
        with torch.no_grad():
            torch.testing.assert_close(twin(x), layer(x))
    assert backend.graphs == 1


def test_what_a_backend_assumes_of_a_size_is_guarded():
    def backend(module, examples):
        is_even = bool(examples[0] % 2 == 0)
        return lambda size, x: (x * (2 if is_even else 3),)

    compiled = graphlift.compile(lambda x: x + 1, backend=backend, dynamic=True)
    assert [compiled(torch.ones(size))[0].item() for size in (4, 5, 6, 7)] == [2, 3, 2, 3]


def test_past_the_limit_one_warning_names_the_value():
    compiled = graphlift.compile(lambda x, name: x * len(name.upper()), backend="eager")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in range(ENTRY_LIMIT + 4):
            assert compiled(torch.ones(()), "a" * length) == length
    assert ["name was" in str(each.message) for each in caught] == [True]


@pytest.mark.pretrained
@pytest.mark.parametrize(("dynamic", "graphs"), [(None, 3), (True, 2)])
@torch.no_grad()
def test_minilm_embeds_mixed_batches(dynamic, graphs):
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    backend, sizes = Counting(), random.Random(0)
    twin = graphlift.compile(model, backend=backend, dynamic=dynamic, fullgraph=True)
    for _ in range(50):
        lengths = torch.tensor([sizes.randint(4, 200) for _ in range(sizes.randint(1, 16))])
        mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long()
        batch = {"input_ids": torch.randint(1000, 9000, mask.shape) * mask, "attention_mask": mask}
        torch.testing.assert_close(twin(**batch).last_hidden_state, model(**batch).last_hidden_state)
    assert backend.graphs <= graphs


@pytest.mark.pretrained
def test_distilgpt2_serves_ordinary_requests():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2", padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model, backend = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), Counting()
    twin = graphlift.compile(model, backend=backend, fullgraph=True)
    settings = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    for prompts in (
        ["The quick brown fox"],
        ["Once upon a time there was a very"],
        ["Hello"],
        ["a b c", "d e f"],
        ["one", "two three four five"],
        ["x y", "z w v u", "k"],
        ["Well then"],
    ):
        batch, ops = tokenizer(prompts, return_tensors="pt", padding=True), backend.ops
        assert torch.equal(twin.generate(**batch, **settings), model.generate(**batch, **settings))
        assert backend.ops > ops
    assert backend.graphs <= 8


@pytest.mark.pretrained
def test_t5_searches_beams():
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    twin = graphlift.compile(model, backend="eager", fullgraph=True)
    for texts in (
        ["translate English to German: The house is big."],
        ["summarize: a b", "cola sentence: I is"],
    ):
        batch = {**tokenizer(texts, return_tensors="pt", padding=True), "num_beams": 3, "max_new_tokens": 8}
        assert torch.equal(twin.generate(**batch), model.generate(**batch))
    assert graphlift.explain(twin.get_encoder()).graphs


def test_layers_of_other_sizes_keep_their_numbers_constant_and_still_learn_the_batch_size():
    symbols = []

    def backend(module, inputs):
        symbols.append(sum(isinstance(each, torch.SymInt) for each in inputs))
        return module

    def apply(layer, x):
        return layer(x) * layer.out_features

    compiled = graphlift.compile(apply, backend=backend)
    layers = [torch.nn.Linear(3, width) for width in range(4, 9)]
    for x in (torch.rand(rows, 3) for rows in (2, 3, 4)):
        for layer in layers:
            assert torch.equal(compiled(layer, x), apply(layer, x))
    assert symbols == [0] * 5 + [1] * 5
