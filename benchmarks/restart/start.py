"""One start of a program that uses a pretrained model. It prints what its first call cost, as JSON."""

import json
import sys
import time

import torch
import transformers

import graphlift

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["How do I make my model start faster?", "Keep what was traced on disk."]


def timed(call):
    cpu, wall = time.process_time(), time.perf_counter()
    result = call()
    return result, {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}


def inductor_compilations():
    """How many graphs AOTAutograd traced or Inductor compiled, for want of an entry in their caches."""
    from torch._dynamo.utils import counters

    autograd, inductor = counters["aot_autograd"], counters["inductor"]
    return autograd["total"] - autograd["autograd_cache_hit"] + inductor["fxgraph_cache_miss"]


@torch.no_grad()
def main(compiler, backend):
    torch.set_num_threads(1)
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    batch = transformers.AutoTokenizer.from_pretrained(MODEL)(SENTENCES, padding=True, return_tensors="pt")
    expected = model(**batch).last_hidden_state
    eager = [timed(lambda: model(**batch))[1] for _ in range(3)]
    compile_ = graphlift.compile if compiler == "graphlift" else torch.compile

    def first_call():
        compiled = compile_(model, backend=backend)
        return compiled, compiled(**batch).last_hidden_state

    (compiled, found), cost = timed(first_call)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    result = {clock: seconds - min(each[clock] for each in eager) for clock, seconds in cost.items()}
    if compiler == "graphlift":
        report = graphlift.explain(compiled)
        result |= {"captures": report.captures, "loads": report.loads, "not_stored": report.not_stored}
    print(json.dumps(result | {"compilations": inductor_compilations()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
