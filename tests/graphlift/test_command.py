"""The `graphlift` command, on scripts as a user would write them."""

import html.parser
import json
import logging
import os
import re
import subprocess
import sys
import textwrap

import pytest
import torch

from automation.layers import LAYERS
from graphlift.cli import main

BRANCHING = """
    @torch.compile(backend="eager")
    def step(x):
        y = x * 2
        return y + 1 if y.sum() > 0 else y - 1

    for rows in (2, 2, 3):
        step(torch.ones(rows))
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Writes script.py, runs the command in this process, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHLIFT_CACHE", "on")

    def run(line, script=""):
        (tmp_path / "script.py").write_text("import sys, torch" + textwrap.dedent(script), encoding="utf-8")
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def in_new_process(folder, *arguments, **environment):
    environment["PYTHONPATH"] = os.pathsep.join(str(layer.package.parent) for layer in LAYERS)
    line = [sys.executable, "-m", "graphlift", *arguments]
    return subprocess.run(line, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def test_run_routes_every_form_of_compile_and_prints_no_report(command):
    stock = torch.compile, torch.nn.Module.compile
    script = """
        import graphlift
        from torch import compile

        class Model(torch.nn.Linear):
            def forward(self, x):
                print(graphlift.is_compiling(), end=" ")
                return super().forward(x)

        x, model = torch.ones(2), Model(2, 2)
        model(x)
        torch.compile(model, backend="eager")(x)
        compile(backend="eager", dynamic=True)(model.forward)(x)
        torch.compile(model, disable=True)(x)
        model.register_forward_hook(lambda *_: print("hook", end=""))
        model.compile(backend="eager", fullgraph=True)
        model(x)
    """
    assert command("run script.py", script) == (0, "False True True False True hook", "")
    assert (torch.compile, torch.nn.Module.compile) == stock


@pytest.mark.parametrize("name", ["run", "explain"])
@pytest.mark.parametrize("words", ["", "a -v --help", "--h 3 --t", "-- -x", "a -- b", "--"])
def test_a_script_gets_its_arguments_and_its_folder(command, tmp_path, name, words):
    _, out, _ = command(f"{name} script.py {words}", "\nprint(__name__, sys.path[0], sys.argv[1:])")
    assert out.splitlines()[0] == f"__main__ {tmp_path} {words.split()}"


def test_run_takes_a_module_with_its_arguments(command, tmp_path):
    script = """
        import graphlift
        torch.compile(lambda: print(graphlift.is_compiling(), __name__, sys.argv[1:]), backend="eager")()
    """
    assert command("run -m script -m 3", script) == (0, "True __main__ ['-m', '3']\n", "")
    status, _, errors = command("run -m absent")
    assert status == 1 and "No module named absent" in errors


@pytest.mark.parametrize("flag", ["", "--background"])
def test_run_can_make_compiling_in_the_background_the_default(command, monkeypatch, flag):
    given = []
    monkeypatch.setattr(
        "graphlift.api.compile", lambda target, **options: given.append(options["background"])
    )
    command(f"run {flag} script.py", "\ntorch.compile(len)\ntorch.compile(len, background=False)")
    assert given == [bool(flag), False]


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("sys.exit()", 0, ""),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('no data')", 1, "no data"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("def broken(:", 1, "SyntaxError"),
        ("torch.compile(len, backend='inducter')", 1, "inductor"),
    ],
)
def test_the_status_is_the_scripts(command, ending, status, said):
    found, _, errors = command("run script.py", f"\n{ending}")
    assert found == status and said in errors and "runpy" not in errors


def test_an_option_that_only_torch_has_is_ignored_aloud(command):
    with pytest.warns(RuntimeWarning, match="ignores torch.compile's `name`") as caught:
        assert command("run script.py", "\ntorch.compile(len, backend='eager', name='mine')")[0] == 0
    assert caught[0].filename.endswith("script.py")


def test_explain_prints_the_report_and_writes_it_as_json(command, tmp_path):
    status, out, _ = command("explain --json out.json script.py", BRANCHING)
    assert status == 0 and out.startswith("\nstep: 3 calls")
    assert re.search(r"(?m)^  script\.py:5 in step: .* \[tensor-data\] \(3 times", out)
    assert "  script.py:8 in <module>: x.shape[0] was 2, now 3 [shape-changed]" in out
    (report,) = json.loads((tmp_path / "out.json").read_text())["reports"]
    assert report["breaks"][0]["user"]["line"] == 5


def test_a_failing_script_shows_its_own_traceback_and_still_gets_a_report(command):
    status, out, errors = command("explain script.py", BRANCHING + "    step(None)")
    assert status == 1 and "step: 4 calls" in out
    assert re.match(r'Traceback.*\n  File ".*script\.py", line 9', errors)
    assert "line 4, in step\n    y = x * 2" in errors


def test_blocks_that_are_compiled_one_by_one_share_a_report(command):
    script = """
        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(6)), torch.nn.ReLU())
        for block in model:
            block.compile(backend="eager")
        model(torch.ones(2))
    """
    _, out, _ = command("explain script.py", script)
    assert re.findall(r"(?m)^(.*): (\d) calls?,", out) == [("Linear (compiled 6 times)", "6"), ("ReLU", "1")]


def test_a_script_that_compiles_nothing_is_told_so(command):
    assert "gave nothing to torch.compile" in command("explain script.py")[1]
    assert "no compiled function ran" in command("explain script.py", "\ntorch.compile(len)")[1]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "required: command"),
        ("explian script.py", "invalid choice"),
        ("run", "required: script"),
        ("run missing.py", "there is no file 'missing.py'"),
        ("explain --html script.py", "expected the file to write, not the script"),
        ("explain --html missing/out.html script.py", "cannot write to"),
        ("explain --json . script.py", "cannot write to"),
        ("explain --tolerance 1 script.py", "--tolerance needs --check"),
        ("explain --check --tolerance -1 script.py", "0 or more"),
        ("demo --backend inducter", "inductor"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(command, line, said):
    status, out, errors = command(line, "\nprint('ran')")
    assert (status, out) == (2, "") and said in errors


def test_an_option_of_ours_after_the_script_is_pointed_out(command):
    assert "--html is passed to the script" in command("explain script.py --html=out.html")[2]


def test_verbose_logs_to_the_terminal(command, monkeypatch):
    logger = logging.getLogger("graphlift")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    try:
        errors = command("run -v script.py", BRANCHING)[2]
    finally:
        logger.setLevel(logging.NOTSET)
    assert "graphlift.capture: graph break at script.py:5" in errors and "def " not in errors


def test_the_cache_is_described_and_cleared(command):
    command("run script.py", BRANCHING)
    assert re.search(r"contents +[1-9]\d* segment", command("cache")[1])
    assert command("cache clear")[0] == 0
    assert re.search(r"contents +0 segments", command("cache")[1])


def test_check_passes_a_training_step_and_leaves_it_undisturbed(command):
    script = """
        import random, time
        torch.manual_seed(0), random.seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        @torch.compile(backend="aot_eager")
        def step(x):
            loss = model(x * random.random()).square().mean()
            loss.backward()
            optimizer.step()
            print(loss.item())
            return loss, time.perf_counter_ns()

        for _ in range(3):
            step(torch.randn(4, 3))
    """
    plain = command("run script.py", script)[1]
    status, out, _ = command("explain --check script.py", script)
    assert status == 0 and out.startswith(plain + "\nstep: 3 calls")
    assert out.endswith("Check: 3 calls matched eager.\n")


FAULTY_BACKEND = """
    def backend(module, _):
        return lambda x: [each + 0.5 * (x[0] >= 3) for each in module(x)]

    step = torch.compile(lambda x: {"logits": x * 2}, backend=backend)
    for value in (1.0, 2.0, 3.0, 4.0):
        step(torch.full((2,), value))
"""


def test_check_names_the_first_call_that_a_backend_gets_wrong(command):
    status, out, _ = command("explain --check script.py", FAULTY_BACKEND)
    assert status == 1 and "<lambda>: 4 calls" in out
    assert "call 3 of <lambda>, at script.py:7 in <module>, differs from eager" in out
    assert "result['logits'] differs by up to 0.5" in out and "The backend caused it" in out


def test_check_allows_the_given_tolerance(command):
    assert command("explain --check --tolerance 0.1 script.py", FAULTY_BACKEND)[0] == 0


@pytest.mark.parametrize(
    ("difference", "said"),
    [
        ("x = x + 1", "result differs by up to 2"),
        ("x = x.double()", "result is a torch.float64 tensor"),
        ("x.add_(1); x = x - 1", "x differs by up to 1"),
        ("seen.append(1)", "seen is a list of length 1, and in eager a list of length 0"),
        ("raise KeyError", "the error is a KeyError, and in eager None"),
    ],
)
def test_check_blames_capture_for_a_difference_that_needs_no_backend(command, difference, said):
    script = f"""
        seen = []

        @torch.compile(backend=lambda module, _: module.forward)
        def step(x):
            if torch.compiler.is_compiling():
                {difference}
            return x * 2

        step(torch.ones(2))
    """
    status, out, _ = command("explain --check script.py", script)
    assert status == 1 and said in out and "Capture caused it" in out


def test_check_compares_the_message_of_an_error(command):
    script = """
        @torch.compile(backend="eager")
        def step(x):
            raise ValueError(f"compiling: {torch.compiler.is_compiling()}")

        step(torch.ones(2))
    """
    assert "compiling: False" in command("explain --check script.py", script)[1]


def test_check_does_not_take_the_refusal_of_fullgraph_for_a_difference(command):
    status, out, errors = command("explain --check script.py", BRANCHING.replace('")', '", fullgraph=True)'))
    assert status == 1 and "GraphBreakError: script.py:5" in errors and "differs" not in out


def test_check_says_when_it_cannot_be_done(command, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    status, out, _ = command("explain --check script.py", BRANCHING)
    assert status == 1 and "Check: not done, because" in out


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def all(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


def test_the_page_stands_alone_and_shows_every_part(command, tmp_path):
    command("run script.py", BRANCHING)  # What this leaves in the disk cache has no source lines.
    command("explain --html out.html script.py", BRANCHING)
    page = Page(tmp_path / "out.html")
    assert not page.all("src") and "url(" not in page.text
    assert {link.removeprefix("#") for link in page.all("href")} == set(page.all("id"))
    assert [name for name, _ in page.elements].count("svg") == 4
    assert page.all("class").count("traced") == page.all("class").count("broken") == 1
    for part in (
        "y = x * 2",
        "[tensor-data]",
        "float32[2]",
        "x.shape",
        "def compiled_step(",
        "the time went",
    ):
        assert part in page.text


def test_source_and_values_stay_text_in_the_page(command, tmp_path):
    script = """
        def step(x, table, label):
            y = table["<u>"] * x  # </code><b>bold</b> &amp; é
            return y.sum().item() if label else y

        step.__qualname__ = '"><i>'
        step = torch.compile(step, backend="eager")
        for label in ("<script>1</script>", "</pre><img>"):
            step(torch.ones(2), {"<u>": torch.ones(2)}, label)
    """
    command("explain --html out.html script.py", script)
    page = Page(tmp_path / "out.html")
    assert not {"b", "i", "u", "script", "img"} & {name for name, _ in page.elements}
    for text in ("</code><b>bold</b> &amp; é", '"><i>', "table['<u>']", "<script>1</script>", "</pre><img>"):
        assert text in page.text


@pytest.fixture
def demo(command):
    threads = torch.get_num_threads()
    yield lambda line: command(f"demo {line}")
    torch.set_num_threads(threads)


def test_the_demo_prints_size_guards_agreement_and_timings(demo):
    status, out, _ = demo("--backend eager")
    assert status == 0
    assert re.search(r"1 graph with \d+ operations, under \d+ guards\nresult +matches eager", out)
    assert re.search(r"eager \d+ us, compiled \d+ us", out)


def test_the_demo_fails_if_the_result_is_wrong(demo):
    import graphlift

    graphlift.register_backend("off_by_one", lambda module, _: lambda *inputs: [module(*inputs)[0] + 1])
    status, out, _ = demo("--backend off_by_one")
    assert status == 1 and "DIFFERS from eager" in out


@pytest.mark.slow
def test_without_a_compiler_the_demo_says_what_to_install_and_goes_on(tmp_path):
    result = in_new_process(tmp_path, "demo", CXX="/missing/g++", TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0, result.stderr
    assert re.search(r"(?is)install.*backend +eager.*matches eager", result.stdout)


def test_as_a_program_it_reports_once_on_a_script_that_forks_and_loads_from_disk(tmp_path):
    start = "import os, pickle, sys, torch\nstatus = os.wait()[1] + 7 if os.fork() else 0"
    end = "assert pickle.loads(pickle.dumps(step)) is step\nsys.exit(status)"
    (tmp_path / "script.py").write_text(start + textwrap.dedent(BRANCHING) + end)
    result = in_new_process(tmp_path, "explain", "script.py")
    assert result.returncode == 7, result.stderr
    assert result.stdout.count("step: 3 calls") == 1 and "loaded from disk" in result.stdout
    assert re.search(r"script\.py:6 in step: .* \[tensor-data\] \(3 times", result.stdout)


@pytest.mark.slow
def test_check_passes_inductor_on_a_transformer_in_training(command):
    script = """
        layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model = torch.compile(layer)
        for _ in range(2):
            model(torch.randn(2, 5, 16)).sum().backward()
    """
    status, out, _ = command("explain --check script.py", script)
    assert status == 0 and "2 calls matched eager" in out
