"""Sequences, sets and strings, and the identities of containers that hold each other."""

import copy
import itertools
from collections import OrderedDict, deque

from exactness import attempt, exact
from fuzzing.library import Key, LoggedList, LoggedSet, Pair, Record, Row, Slots


def aliased():
    shared = [1]
    return [shared, shared]


@exact(aliased, lambda: [[1], [1]], aliased, captures=2)
def test_which_arguments_are_one_object_is_guarded(first, second):
    first.append(2)
    return len(second)


@exact(lambda: [[]])
def test_cycles_and_aliases_survive(outer):
    grid = [[None] * 3] * 3
    grid[0][1] = outer
    holder = ([],)
    holder[0].append(holder)
    outer += [grid, {"self": outer}, holder]
    return grid


@exact(lambda: [[3, 1, 2, 1]])
def test_list_methods(items):
    items.insert(-1, items.pop(0))
    items[1:2] = (7, 8)
    del items[::3]
    items *= 2
    items.remove(7)
    items.sort(reverse=True)
    return items.index(1), items.count(1), items[::-2], attempt(items.pop, 9), attempt(items.index, 0)


@exact(lambda: [[1, 2, 3]])
def test_a_list_that_changes_while_it_is_iterated(items):
    seen = []
    for item in items:
        seen.append(items.pop())
    return seen, item


@exact(lambda: [deque([1, 2, 3], 3)])
def test_deques(queue):
    queue.append(4)
    queue.appendleft(0)
    queue.rotate(-1)
    queue[1] = queue.popleft()
    return queue + deque([5]), list(reversed(queue)), attempt(deque().pop)


@exact(lambda: [{8, 0, 16}, frozenset("a")])
def test_sets_keep_their_order(members, frozen):
    members.add(24)
    members.discard(0)
    made = {16, 8, 0, *members}
    return made, members | frozen, frozen - members, attempt(members.remove, 5), made >= members


@exact(lambda: [{8, 0, 16}])
def test_a_set_made_from_one_that_then_changes(members):
    before, gone = set(members), {24, 32, 40, 0}
    gone.discard(24)
    members -= gone
    members |= members & {8} | {48}
    return before, gone, list({32, 8, 0} - gone)


@exact(lambda: [{Key(1), 2}])
def test_set_members_with_their_own_hash(members):
    members.add(Key(1))
    return Key(1) in members, Key(4) in members, len(members)


@exact(lambda: [LoggedList([1]), LoggedSet([1]), Row(1, [2]), Pair(1, 2)])
def test_subclasses(items, members, row, pair):
    items.append(2)
    row[1].append(len(members))
    return LoggedList(items), LoggedSet([2]), Row(*row, 3), pair._replace(left=row), pair._asdict()


@exact(lambda: ["a-b", 2, 0.5])
def test_strings_ranges_and_slices(text, count, ratio):
    formatted = f"{text!r:>{count * 4}} {ratio:.2f} {[count]}", "%s %d" % (text, count), "{}".format(ratio)
    return formatted, text.split("-"), range(9)[slice(count, None)], slice(count).indices(1), text[::-1]


@exact(lambda: [[Record(1, [2]), Slots(1), {"a": (1, [])}]])
def test_copies(items):
    items.append(items)
    return copy.copy(items), copy.copy(items[0]), copy.deepcopy(items)


def emptied_down_to(*members):
    """Equal to the plain set of `members`, but with a larger table."""
    made = {*members, *range(100, 140)}
    for extra in range(100, 140):
        made.discard(extra)
    return made


@exact(lambda: [{1, 9, 3}, frozenset({3, 17, 4})])
def test_the_order_of_sets_that_are_made_from_those_passed_in(left, right):
    made = [list(each) for each in (left | right, left - right, left & right, set(right), left.copy())]
    left.add(25)
    left.discard(1)
    return made, list(left), left.pop(), sum(left)


@exact(lambda: [{1, 2}], lambda: [emptied_down_to(1, 2)], lambda: [{1, 2}], breaks=None)
def test_an_equal_set_with_another_table_is_told_apart(members):
    members.add(8)
    return list(members)


@exact(lambda: [emptied_down_to(1, 2)])
def test_sorting_a_set_does_not_need_its_order(members):
    members.add(8)
    return sorted(members)


@exact()
def test_subclasses_are_shown_and_copied():
    class Queue(deque):
        pass

    class Ordered(OrderedDict):
        pass

    class Count(int):
        pass

    queue, count = Queue([1], 3), copy.deepcopy(Count(2))
    return repr(queue + queue), repr(Ordered(a=1)), f"{count:03}", type(count).__name__, range(count)


@exact(lambda: [{1, 2, 3}], breaks=None)
def test_a_set_that_was_passed_in_changes_while_it_is_iterated(members):
    def drain():
        for _ in members:
            members.pop()

    return attempt(drain)


@exact()
def test_a_tee_that_is_entered_again():
    first, second = itertools.tee(map(lambda _: next(second), [1]))
    return attempt(next, first)
