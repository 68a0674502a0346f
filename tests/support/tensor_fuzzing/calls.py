"""The inputs of a program, and what changes in them from call to call."""

SHAPES = ["n, m", "n, m", "n, m", "m,", "n, 1", "m, m", "2, n, m", "n, 2, 2, m", ""]
LAYOUTS = ["plain"] * 5 + ["permuted"] * 3 + ["strided", "offset", "expanded"]
DTYPES = ["float32"] * 10 + ["float64", "bfloat16", "float16", "int64"]
FILLS = ["normal"] * 6 + ["whole", "zeros", "ones"]
MODES = ["plain"] * 16 + ["no_grad", "no_grad", "autocast", "autocast", "autocast", "inference"]
SETTINGS = ["float64", "threads", "precision"]
OVERLAPS = ["a", "a[1:]", "a.t()", "a[..., :1]", "a.detach()", "a[...]"]
FLOATS = [0.1, 0.3, 0.7, 1.1, -2.5, 1e-3, 0.0, 1.0]
INTS = [2, 3, 5, 2, 3, 5, -1, 0, 1]
LARGE_INTS = [1_700_000_000_123, 2**31, 2**24 + 1]


class Source(str):
    __repr__ = str.__str__


def choose_calls(random):
    """The keyword arguments of each call. Sizes always change; each other thing does in some programs."""
    rows = random.sample([2, 3, 4, 5, 6], 3)
    if random.random() < 0.5:
        rows[random.choice([0, 0, 0, 2])] = random.choice([0, 1])
    choices = {
        "m": [2, 3, 4, 3, 4, 1],
        "dtype": [Source(f"torch.{name}") for name in DTYPES],
        "layout": LAYOUTS,
        "grad": [True, True, True, False],
        "mode": MODES,
        "tied": [True, True, False],
    }
    first = {name: random.choice(options) for name, options in choices.items()}
    calls = [
        {"n": n, **first, "s": random.choice(FLOATS), "k": random.choice(INTS), "bad": False} for n in rows
    ]
    if random.random() < 0.4:
        name = random.choice([*choices, "s", "mode"])
        others = {**choices, "s": [2, True], "mode": MODES[-7:] + SETTINGS}[name]
        calls[random.choice([0, 0, 2])][name] = random.choice([x for x in others if x != first.get(name)])
    if random.random() < 0.3:
        calls[-1]["k"] = random.choice(LARGE_INTS)
    return calls


def make_inputs(random):
    """The caller's first lines, and the names of the tensors that they make."""

    def other():
        options = {"layout": random.choice(LAYOUTS), "fill": random.choice(FILLS)}
        words = [random.choice(SHAPES).rstrip(",")]
        words += [f'{name}="{value}"' for name, value in options.items() if value not in ("plain", "normal")]
        words.append(random.choice(["dtype=dtype", "", "", f"dtype=torch.{random.choice(DTYPES)}"]))
        words.append(random.choice(["grad=grad", "", ""]))
        return f"sample({', '.join(filter(None, words))})"

    names, grad = ["a", "b", "c"], random.choice([", grad=grad", ", grad=grad", ""])
    origin = random.choice(["own", "own", "own", "row", "computed"])
    if origin == "own":
        lines = [f"a = sample(n, m, dtype=dtype, layout=layout{grad})"]
    elif origin == "row":
        lines = [f"z = sample(3, n, m, dtype=dtype, layout=layout{random.choice([grad, ''])})", "a = z[1]"]
    else:
        lines = ["z = sample(n, m, dtype=dtype, layout=layout, grad=grad)", "a = z * 2"]
    if random.random() < 0.2:
        overlap = random.choice(OVERLAPS + ["z[2]", "z"] * (origin == "row"))
        lines.append(f"b = {overlap} if tied else {overlap}.clone()")
    else:
        lines.append(f"b = {other()}")
    lines.append(f"c = {other()}")
    lines.append(random.choice(["net = network(m)"] * 4 + ['net = network(m, fill="zeros")']))
    lines.append("i = indices(n, bad)")
    return lines, names + ["z"] * (origin != "own")
