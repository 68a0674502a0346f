"""A model that has given up its float weights: running, saving and loading it."""

import copy
import gc
import pickle
import weakref

import pytest
import safetensors.torch
import torch
from torch import nn

import graphlift_quant as quant


class Columns(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(64, 32) / 8), nn.Parameter(torch.randn(32))

    def forward(self, x):
        return torch.addmm(self.bias, x, self.weight)


class Tied(nn.Module):
    def __init__(self, words=50):
        super().__init__()
        self.table, self.up, self.down = nn.Embedding(words, 32), nn.Linear(32, 64), Columns()
        self.attention, self.head = nn.MultiheadAttention(32, 2), nn.Linear(32, words, bias=False)
        self.head.weight = self.table.weight
        self.register_buffer("shift", torch.randn(32), persistent=False)

    def forward(self, words):
        x = self.down(self.up(self.table(words) + self.shift).relu())
        return self.head(x + self.attention(x, x, x)[0])


WORDS = torch.arange(9)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Tied().eval()


def test_the_floats_are_freed_and_the_results_stay_close(model):
    expected, floats = (
        model(WORDS).detach(),
        [weakref.ref(each.weight) for each in (model.table, model.up, model.down)],
    )
    quant.freeze(model)
    gc.collect()
    assert [each() for each in floats] == [None] * 3
    assert model.head.weight is model.table.weight
    assert (model.up.weight.shape, model.up.weight.dtype) == ((64, 32), torch.float32)
    assert 0 < (model(WORDS) - expected).norm() < 0.03 * expected.norm()


def test_a_frozen_weight_can_be_copied_and_not_changed(model):
    quant.freeze(model)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.to("cpu").float()):
        assert torch.equal(other(WORDS), model(WORDS))
    for change in (model.up.weight.zero_, model.up.reset_parameters, model.up.double):
        with pytest.raises(RuntimeError, match="given up its floats"):
            change()
    assert model.state_dict()["up.weight"].isfinite().all()


def test_a_saved_model_loads_into_one_with_no_weights(model, tmp_path):
    quant.freeze(model)
    quant.save(model, tmp_path / "model.safetensors")
    with torch.device("meta"):
        empty = Tied().eval()
    quant.load(empty, tmp_path / "model.safetensors")
    assert torch.equal(empty(WORDS), model(WORDS))
    assert empty.head.weight is empty.table.weight


def flipped(data):
    return data[:-900] + bytes([data[-900] ^ 1]) + data[-899:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (flipped, "is damaged"),
        (lambda data: data[:-10], "is damaged"),
        (lambda data: b"", "is damaged"),
        (lambda data: data.replace(b"false", b"true "), "list of tensors"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "version 2"),
        (lambda data: safetensors.torch.save({"up.weight": torch.ones(1)}), "was not written by"),
    ],
)
def test_a_bad_file_is_refused_and_changes_nothing(model, tmp_path, damage, message):
    other, path = copy.deepcopy(model), tmp_path / "model"
    quant.freeze(other)
    quant.save(other, path)
    path.write_bytes(damage(path.read_bytes()))
    before = [*model.parameters()]
    with pytest.raises(ValueError, match=message):
        quant.load(model, path)
    assert [*map(id, model.parameters())] == [*map(id, before)]


def test_mistakes_are_named(model, tmp_path):
    with pytest.raises(ValueError, match="no frozen weight"):
        quant.save(model, tmp_path / "model")
    quant.freeze(model)
    quant.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=r"its table\.weight is \[50, 32\], not \[60, 32\]"):
        quant.load(Tied(60), tmp_path / "model")
    with pytest.raises(ValueError, match="only the file has"):
        quant.load(nn.Sequential(), tmp_path / "model")
