"""The time of a whole warm call with Inductor."""

import peers
import torch
import transformers
import zoo


def _latency(make, number):
    torch.set_grad_enabled(False)
    model, inputs = make()
    calls = [lambda each=each(model): each(**inputs) for each in peers.COMPILERS.values()]  # noqa: B008
    return [seconds * 1e3 for seconds in peers.best_seconds(*calls, number=number, rounds=60)]


def _small():
    return zoo.build("BertForMaskedLM", {"num_hidden_layers": 2}, False)


def _large():
    model = transformers.BertModel(transformers.BertConfig()).eval()
    return model, {"input_ids": torch.randint(1000, (1, 64))}


def inductor():
    peers.heading("A warm call with Inductor", "ms")
    peers.row("BERT, 2 layers, 32 wide, 2 x 48 tokens", *peers.in_child(_latency, _small, 20))
    peers.row("BERT-base, 64 tokens", *peers.in_child(_latency, _large, 1))
