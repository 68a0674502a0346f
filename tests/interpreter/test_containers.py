"""Sequences, sets and strings, and the identities of containers that hold each other."""

import copy
from collections import deque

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
