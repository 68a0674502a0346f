import pytest

from graphlift_effects import Emitter, Existing, Journal, Literal, Write
from graphlift_sources import Local


def journal_of(*mutations):
    journal = Journal()
    for mutation in mutations:
        journal.record(mutation)
    return journal


def replay(journal, *values):
    out = Emitter()
    journal.replay(out)
    out.function("replay")([source.fetch(values) for source in out.reads])


def undoable(log, name):
    return Write(log.append, [Literal(name)], lambda: log.append(f"undo {name}"))


def test_writes_happen_only_on_replay_and_in_order():
    log = []
    journal = journal_of(*[undoable(log, name) for name in "abc"])
    assert log == [] and len(journal) == 3
    replay(journal)
    replay(journal)
    assert log == list("abcabc")


def test_every_read_comes_before_any_write():
    root = Local(0, "state")
    state, items = Existing(root), root.entry("items")
    journal = journal_of(
        Write(dict.clear, [state]),
        Write(list.append, [Existing(items), Existing(root.entry("count"))]),
    )
    old = []
    value = {"items": old, "count": 7}
    replay(journal, value)
    assert value == {} and old == [7]


def test_a_base_method_bypasses_an_override():
    class Frozen(dict):
        def __setitem__(self, key, value):
            raise TypeError

    target = Frozen()
    replay(journal_of(Write(dict.__setitem__, [Existing(Local(0, "d")), Literal("k"), Literal(1)])), target)
    assert target == {"k": 1}


def test_rollback_undoes_the_newest_first_and_stops_at_the_mark():
    log = []
    journal = journal_of(undoable(log, "a"))
    outer = journal.mark()
    journal.record(undoable(log, "b"))
    inner = journal.mark()
    journal.record(undoable(log, "c"))
    journal.record(Write(log.clear, []))
    journal.record(undoable(log, "d"))

    journal.rollback(inner)
    assert log == ["undo d", "undo c"]
    journal.rollback(inner)
    journal.rollback(outer)
    assert log == ["undo d", "undo c", "undo b"]

    log.clear()
    replay(journal)
    journal.rollback()
    assert log == ["a", "undo a"] and list(journal) == []


@pytest.mark.parametrize("mark", [-1, 2])
def test_a_position_outside_the_journal_is_refused(mark):
    log = []
    journal = journal_of(undoable(log, "a"))
    with pytest.raises(ValueError, match="is not a mark of this journal"):
        journal.rollback(mark)
    assert log == [] and len(journal) == 1


def test_an_undo_that_fails_is_not_tried_again():
    log = []
    journal = journal_of(undoable(log, "a"), Write(print, [], lambda: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        journal.rollback()
    journal.rollback()
    assert log == ["undo a"]


def test_the_emitter_knows_whether_its_next_line_follows_the_writes():
    seen = []

    class Watcher:
        def replay(self, out):
            seen.append(out.replayed)

    out = Emitter()
    journal_of(Watcher()).replay(out)
    assert seen == [False] and out.replayed
