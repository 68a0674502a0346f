"""Tell whether a call ran compiled."""

import graphlift

RUNS = []


def counting(gm, example_inputs):
    """A backend that can be pickled, and that records each run of a graph."""

    def run(*inputs):
        RUNS.append(gm)
        return gm.forward(*inputs)

    return run


def twin_for(module):
    return graphlift.compile(module, backend=counting)


def compiled_result(fn, *args, **kwargs):
    RUNS.clear()
    result = fn(*args, **kwargs)
    assert RUNS, "no graph ran"
    return result
