"""Text generation with `backend="int8"`, beside fp32 eager and llama.cpp's Q8_0. Run it on a quiet machine.

llama.cpp takes part if `--llama-bench` names that program, built for this machine with `-DGGML_NATIVE=ON`.
"""

import argparse
import ctypes
import gc
import json
import subprocess
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import psutil
import torch
import transformers
from generation_chart import draw

import graphlift
import graphlift_quant as gq

_SHORT_PROMPT, _NEW_TOKENS, _LONG_PROMPT, _JUDGED_TOKENS = 16, 64, 256, 512


def least_seconds(work, turns=5):
    def turn():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(turn() for _ in range(turns))


def speeds(model, ids):
    """Tokens a second, through the whole of `generate`."""

    def seconds(given, made):
        prompt = ids[:, :given]
        options = {"attention_mask": torch.ones_like(prompt), "do_sample": False, "pad_token_id": 0}
        return least_seconds(
            lambda: model.generate(prompt, min_new_tokens=made, max_new_tokens=made, **options)
        )

    decoding = seconds(_SHORT_PROMPT, _NEW_TOKENS + 1) - seconds(_SHORT_PROMPT, 1)
    return {"decode": _NEW_TOKENS / decoding, "prefill": _LONG_PROMPT / seconds(_LONG_PROMPT, 1)}


def agreement(exact, found):
    exact, found = exact.log_softmax(-1), found.log_softmax(-1)
    divergence = torch.nn.functional.kl_div(found, exact, reduction="batchmean", log_target=True)
    return {"top1": (found.argmax(-1) == exact.argmax(-1)).float().mean().item(), "kl": divergence.item()}


def llama_cpp(model, program, threads):
    """Only its speed is measured, so the rotary weights need not be put in its order."""
    config, kind = model.config, gguf.GGMLQuantizationType.Q8_0
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        for key, value in {
            "context_length": config.max_position_embeddings,
            "embedding_length": config.hidden_size,
            "block_count": config.num_hidden_layers,
            "feed_forward_length": config.intermediate_size,
            "head_count": config.num_attention_heads,
            "head_count_kv": config.num_key_value_heads,
            "layer_norm_rms_eps": config.rms_norm_eps,
            "vocab_size": config.vocab_size,
            "tokenizer_model": "none",
        }.items():
            getattr(writer, f"add_{key}")(value)
        for name, weight in model.named_parameters():
            name, values = names.get_name(name, [".weight"]), weight.numpy()
            if values.ndim == 2:
                writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)
            else:
                writer.add_tensor(name, values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        sizes = f"-t {threads} -p {_LONG_PROMPT} -n {_NEW_TOKENS} -r 5 -o json".split()
        output = subprocess.run([program, "-m", file.name, *sizes], capture_output=True, check=True).stdout
    prefill, decode = (max(test["samples_ts"]) for test in json.loads(output))
    return {"decode": decode, "prefill": prefill}


def bandwidth(size):
    """Bytes a second, of a sum over that many."""
    values = torch.ones(size // 4)
    return size / least_seconds(values.sum, 20)


def _resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


def frozen_bytes(model):
    """How much of the process's resident memory the model's weights take, once it is frozen."""
    floats = sum(each.nbytes for each in model.parameters())
    before = _resident_bytes()
    gq.freeze(model)
    return floats, floats + _resident_bytes() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--llama-bench", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).eval()
    prose = " ".join(topics["exceptions"].split() + topics["naming"].split())
    ids = transformers.AutoTokenizer.from_pretrained(options.model)(prose, return_tensors="pt").input_ids
    ids, compiled, rows = ids[:, :_JUDGED_TOKENS], graphlift.compile(model, backend="int8"), {}
    print(gq.cpu_kernels(), agreement(model(ids).logits[0], compiled(ids).logits[0]))
    for threads in options.threads:
        torch.set_num_threads(threads)
        rows[threads] = {"graphlift int8": speeds(compiled, ids), "fp32 eager": speeds(model, ids)}
        if options.llama_bench:
            rows[threads]["llama.cpp Q8_0"] = llama_cpp(model, options.llama_bench, threads)
        for name, row in rows[threads].items():
            print(f"{threads} threads, {name:<15}", *(f"{key} {value:7.1f}" for key, value in row.items()))
        weights = model.num_parameters()
        used, available = rows[threads]["graphlift int8"]["decode"] * weights, bandwidth(weights)
        print(f"decoding reads {used / 1e9:.1f} GB/s, {used / available:.0%} of what a plain sum reads")
    del compiled
    graphlift.reset()
    floats, frozen = frozen_bytes(model)
    print(f"frozen weights: {frozen / 1e6:.0f} MB, {frozen / floats:.0%} of fp32's")
    if options.chart:
        draw(rows, options.chart)


if __name__ == "__main__":
    main()
