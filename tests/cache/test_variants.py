"""Among many stored variants of the same code, few are read in full, and the right one is found."""

from unittest import mock

from graphlift.cache import entries, store
from restarts import files, in_process, run

PROGRAM = """
table = {{name: 1 for name in "abcdefgh"}} | {changes}
def f(x):
    return x * sum(table.values())
def main(jit):
    return jit(f)(torch.ones(2))
"""


def fill(changes):
    in_process(lambda: [run(PROGRAM.format(changes=each), store._written.clear) for each in changes])
    assert len(files()) == len(changes)


def captures_and_full_reads(change):
    def counted():
        with mock.patch.object(entries, "decode", wraps=entries.decode) as decode:
            return run(PROGRAM.format(changes=change)).captures, decode.call_count

    return in_process(counted)


def test_a_sweep_over_one_setting_is_told_apart_by_that_setting(monkeypatch):
    monkeypatch.setattr(store, "_MOST_WASTED_BYTES", 0)
    fill([{"h": value} for value in range(10)])
    assert captures_and_full_reads({"h": 4}) == (0, 1)
    assert captures_and_full_reads({"h": 0}) == (0, 1)
    assert captures_and_full_reads({"h": 99}) == (1, 1)


def test_variants_that_differ_in_a_new_place_are_soon_given_up(monkeypatch):
    monkeypatch.setattr(store, "_MOST_WASTED_BYTES", 0)
    monkeypatch.setattr(entries.prefilter, "contested", lambda guards, disputes: ())
    fill([{name: 2} for name in "abcdefg"])
    assert captures_and_full_reads({"h": 2}) == (1, 3)
