"""A twin goes wherever its module goes. The models are tiny, with random weights."""

import copy

import pytest
import tokenizers
import torch
import transformers
from torch import nn
from torch.distributed.fsdp import FSDPModule, fully_shard

import graphlift
from graph_runs import RUNS, compiled_result, twin_for

WORDS = ["[PAD]", "[UNK]", "a", "good", "bad", "film"]
IDS = torch.tensor([[2, 3, 5], [2, 4, 5]])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def classifier():
    config = transformers.BertConfig(
        vocab_size=len(WORDS), hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    return transformers.BertForSequenceClassification(config).eval()


def test_hidden_states_can_be_asked_for(classifier):
    twin = twin_for(classifier)
    assert twin(IDS).hidden_states is None
    actual = compiled_result(twin, IDS, output_hidden_states=True).hidden_states
    assert len(actual) == 2
    torch.testing.assert_close(actual, classifier(IDS, output_hidden_states=True).hidden_states)


def test_save_pretrained_writes_the_same_files(classifier, tmp_path):
    twin_for(classifier).save_pretrained(tmp_path / "twin")
    classifier.save_pretrained(tmp_path / "module")
    written, expected = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()} for name in ("twin", "module")
    )
    assert written == expected and "model.safetensors" in written


def test_embeddings_can_be_resized(classifier):
    twin = twin_for(classifier)
    twin(IDS)
    assert twin.resize_token_embeddings(9, mean_resizing=False) is classifier.get_input_embeddings()
    torch.testing.assert_close(compiled_result(twin, IDS + 3).logits, classifier(IDS + 3).logits)


def test_generate_runs_compiled():
    config = transformers.GPT2Config(
        vocab_size=16, n_embd=8, n_layer=1, n_head=2, bos_token_id=None, eos_token_id=None
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    assert torch.equal(
        compiled_result(twin_for(model).generate, IDS, max_new_tokens=3),
        model.generate(IDS, max_new_tokens=3),
    )
    assert len(RUNS) >= 3


def test_generate_compiles_the_encoder_too():
    config = transformers.T5Config(
        vocab_size=16, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    twin, settings = twin_for(model), {"max_new_tokens": 3, "num_beams": 2}
    assert torch.equal(compiled_result(twin.generate, IDS, **settings), model.generate(IDS, **settings))
    assert graphlift.explain(twin.get_encoder()).graphs
    assert twin.encoder is model.encoder


def test_a_pipeline_runs_compiled(classifier):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    compiled, plain = (
        transformers.pipeline("text-classification", model=model, tokenizer=tokenizer, device="cpu")
        for model in (twin_for(classifier), classifier)
    )
    (actual,), (expected,) = compiled_result(compiled, "a good film"), plain("a good film")
    assert actual == {"label": expected["label"], "score": pytest.approx(expected["score"])}


@pytest.mark.parametrize("bf16", [False, True], ids=["float32", "mixed precision"])
def test_a_trainer_reaches_the_same_weights(classifier, tmp_path, bf16):
    data = [{"input_ids": ids, "labels": label, "unused": "text"} for label, ids in enumerate(IDS)]

    def train(model):
        settings = transformers.TrainingArguments(
            tmp_path, max_steps=3, learning_rate=0.1, optim="sgd", use_cpu=True, bf16=bf16, report_to=[]
        )
        transformers.Trainer(model, settings, train_dataset=data).train()
        return model.state_dict()

    expected = train(copy.deepcopy(classifier))
    assert not torch.equal(expected["classifier.weight"], classifier.classifier.weight)
    torch.testing.assert_close(compiled_result(train, twin_for(classifier)), expected)


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("on_twin", [True, False])
def test_sharding_either_reaches_both(process_group, on_twin):
    module, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), torch.randn(2, 4)
    plain, twin = copy.deepcopy(module), twin_for(module)
    fully_shard(twin if on_twin else module, mesh=torch.distributed.init_device_mesh("cpu", (1,)))
    assert isinstance(twin, FSDPModule) and isinstance(module, FSDPModule)
    twin.set_requires_gradient_sync(True)
    compiled_result(twin, x).sum().backward()
    plain(x).sum().backward()
    torch.testing.assert_close(twin[0].weight.grad.full_tensor(), plain[0].weight.grad)
