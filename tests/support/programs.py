"""Small programs that between them use all of Python's syntax.

Each takes no argument, leaves no state behind, and returns a value that `==` can compare across runs.
"""

import contextlib
import sys

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def describe(error):
    if error is None:
        return None
    chain = describe(error.__cause__), describe(error.__context__), error.__suppress_context__
    return type(error).__name__, str(error), *chain


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return describe(error)


def echo(*args, **kwargs):
    return args, list(kwargs.items())


class Manager:
    def __init__(self, log, name, swallow=False):
        self.log, self.name, self.swallow = log, name, swallow

    def __enter__(self):
        self.log.append(("enter", self.name))
        return self.name

    def __exit__(self, cls, error, traceback):
        self.log.append(
            ("exit", self.name, cls, describe(error), traceback is None, sys.exception() is error)
        )
        return self.swallow


class Pairs:
    """A mapping in the least sense."""

    def keys(self):
        return ["p", "q"]

    def __getitem__(self, key):
        return key * 2


@program
def arithmetic():
    a, b = 7, 3
    results = [a + b, a - b, a * b, a / b, a // b, a % b, a**b, a << b, a >> 1, a & b, a | b, a ^ b]
    return results, -a, +a, ~a, not a


@program
def in_place_arithmetic():
    a, seen = 7, []
    alias = seen
    a += 5
    a -= 1
    a *= 6
    a //= 4
    a **= 2
    a %= 100
    seen += [a]
    a <<= 3
    a >>= 1
    a |= 5
    a &= 0xFD
    a ^= 9
    a /= 2
    return a, alias


@program
def matrix_product():
    class Matrix:
        def __matmul__(self, other):
            return "product", other

        def __imatmul__(self, other):
            return "in place", other

    m = Matrix()
    first = m @ 1
    m @= 2
    return first, m


@program
def comparisons():
    a, b, none = 1, 2, None
    plain = a < b, a <= b, a == b, a != b, a > b, a >= b
    return plain, a < b < 3, b < a < 3, a in [1], a not in [b], none is None, a is not b


@program
def short_circuits():
    out = []
    for a in (0, "x", None):
        out.append((a and 1, a or 2, (a is None) or a, "yes" if a else "no", not a and 3))
        if a is not None and (a or out):
            out.append("both")
        if (a in (0,) if out[0] else a) and not (1 < len(out) < 3):
            out.append("mixed")
    return out


@program
def rich_comparison_is_tested_once():
    log = []

    class Vague:
        def __lt__(self, other):
            return self

        def __bool__(self):
            log.append("bool")
            return True

    if Vague() < 1:
        log.append("taken")
    return log, type(Vague() < 1).__name__


@program
def subscripts_and_slices():
    items, one = list(range(8)), 1
    items[0] = 9
    items[one:3] = "abc"
    items[-1] += 10
    items[one:2] += ["z"]
    del items[::4]
    del items[one]
    return items, items[one:], items[:one], items[::-one], items[1:2], {(1, 2): 3}[one, 2]


@program
def attributes():
    log = []
    box = Manager(log, "a")
    box.name += "b"
    box.extra = box.other = 1
    del box.swallow
    return sorted(box.__dict__), box.name, attempt(lambda: box.swallow)


@program
def displays():
    a, rest = 1, (2, 3)
    sequences = [a, *rest, 4], (*rest, a), [1, 2, 3], {a, *rest}, {1, 2, 3}, {a}, [], ()
    mappings = {}, {a: 2, 1.0: 3, "k": a}, {"x": a, "y": rest, "z": 0}, {"a": 0, **{"b": a}, **Pairs()}
    return sequences, [list(mapping.items()) for mapping in mappings]


@program
def bad_displays():
    one = 1
    builders = lambda: [*one], lambda: {*one}, lambda: {**one}, lambda: {[]: one}, lambda: {[], one}
    return [attempt(builder) for builder in (*builders, lambda: {**[(1, 2)]})]


@program
def unpacking():
    a, b = 1, 2
    a, b = b, a
    (c, d), [e] = "xy", iter([3])
    first, *middle, y, z = range(6)
    *empty, last = (9,)
    a, b, c = c, a, b
    return a, b, c, d, e, first, middle, y, z, empty, last


@program
def bad_unpacking():
    def two(value):
        a, b = value
        return a, b

    def starred(value):
        a, *b, c = value
        return a, b, c

    exact = [attempt(two, value) for value in (1, [1], (1, 2, 3), iter("abc"), {1: 1, 2: 2, 3: 3})]
    return exact, [attempt(starred, value) for value in (None, [], [1])]


@program
def formatted_strings():
    text, width, number = "é", 6, 3.14159
    return f"{text}", f"<{text!r}|{text!a:>{width}}|{number:.2f}|{width!s}|{number=}>", "%s-%r" % (text, text)


@program
def calls():
    def function(a, b=2, /, c=3, *rest, d, e=5, **more):
        return a, b, c, rest, d, e, more

    one = 1
    nested = echo(echo(one, k=echo()), k=one if one else 0, j="a,b".split(sep=","))
    return function(1, d=4), function(1, 2, 3, 4, z=0, d=one), nested, attempt(function)


@program
def spread_calls():
    args, kwargs = [1, 2], {"k": 3}
    return (
        echo(*args),
        echo(**kwargs),
        echo(0, *args, *"ab", j=1, **kwargs, **Pairs()),
        echo(*iter(args), **kwargs),
        "{}{k}".format(*args, **kwargs),
    )


@program
def bad_spread_calls():
    one = 1
    return (
        attempt(lambda: echo(*one)),
        attempt(lambda: echo(0, *one)),
        attempt(lambda: len(**one)),
        attempt(lambda: echo(k=1, **{"k": 2})),
        attempt(lambda: echo(p=1, **Pairs())),
    )


@program
def dict_subclasses_are_spread_directly():
    class Shouting(dict):
        def __getitem__(self, key):
            return "override"

    class Iterating(Shouting):
        def __iter__(self):
            return iter(["a"])

    return echo(**Shouting(a=1)), echo(**Iterating(a=1)), {**Shouting(a=1)}, {**Iterating(a=1)}


@program
def function_attributes():
    captured = 1

    def twice(function):
        return lambda *args: function(function(*args))

    @twice
    @twice
    def increment(n):
        return n + captured

    def annotated(a: int = 1, *, b: str = "b") -> list:
        return [a, b, captured]

    described = annotated.__defaults__, annotated.__kwdefaults__, annotated.__annotations__
    return increment(0), annotated(), described, annotated.__qualname__


@program
def closures():
    def counter(count, step=1):
        def bump():
            nonlocal count
            count += step
            return count

        bump()
        return bump, lambda: count

    bump, peek = counter(10)
    late = [lambda: i for i in range(2)]
    return bump(), bump(), peek(), [function() for function in late]


@program
def unbound_names():
    def local(flag):
        if flag:
            value = 1
        del value

    def deleted():
        value = 1
        del value
        return value  # noqa: F821

    def cell():
        value = 1

        def read():
            return value  # noqa: F821

        del value
        return attempt(read), value  # noqa: F821

    def free():
        def read():
            return value

        outcome = attempt(read)
        value = 1
        return outcome

    missing = attempt(lambda: no_such_name)  # noqa: F821
    return attempt(local, 0), attempt(local, 1), attempt(deleted), attempt(cell), free(), missing


@program
def global_variables():
    def remove():
        global _temporary
        del _temporary

    global _temporary
    _temporary = 1
    _temporary += 1
    value = _temporary
    return value, attempt(remove), attempt(remove)


@program
def for_loops():
    out = []
    for i in range(3):
        for j, letter in enumerate("ab"):
            if i == j:
                continue
            if i == 2:
                break
            out.append((i, letter))
        else:
            out.append("else")
    for i in range(5):
        for j in range(5):
            if i + j == 1:
                return out, i, j


@program
def while_loops():
    n, out = 0, []
    while n < 5:
        n += 1
        if n == 2:
            continue
        out.append(n)
    else:
        out.append("else")
    while True:
        if (n := n - 2) < 0:
            break
    node = (1, (2, None))
    while node is not None:
        value, node = node
        out.append(value)
    return out, n


@program
def comprehensions():
    x, scale = "outer", 2
    lists = [x * scale for x in range(3) if x], [[y for y in range(x)] for x in range(3)]
    others = {x % 2 for x in range(3)}, {x: y for x in "ab" for y in (1, 2)}
    return lists, others, x, [last := n for n in (1, 2)], last


@program
def comprehension_that_raises():
    x = "outer"
    try:
        echo(1, [1 // x + y for x in (1, 0) for y in (1,)])
    except ZeroDivisionError:
        return x


@program
def comprehension_shadows_a_cell():
    x = "outer"
    read = lambda: x
    functions = [lambda: x for x in range(2)]
    return [function() for function in functions], [x for x in "ab"], read(), x


@program
def generator_expressions():
    limit = 2
    tests = any(n > limit for n in range(5)), all(n < limit for n in range(5))
    return sum(n * n for n in range(3)), tests, tuple(n for n in "ab"), echo(*(n for n in "cd"))


@program
def except_clauses():
    def handle(error):
        try:
            if error:
                raise error
        except KeyError:
            return "key"
        except (IndexError, ValueError) as caught:
            return describe(caught), sys.exception() is caught
        else:
            return "none"

    return [attempt(handle, error) for error in (None, KeyError, ValueError("v"), OSError)], sys.exception()


@program
def exception_chains():
    def implicit():
        try:
            {}["k"]
        except KeyError:
            raise ValueError("second")

    def explicit(cause):
        try:
            implicit()
        except ValueError:
            raise TypeError from cause

    def again():
        try:
            implicit()
        except ValueError:
            with contextlib.suppress(OSError):
                raise OSError
            raise

    return attempt(implicit), attempt(explicit, None), attempt(explicit, OSError), attempt(again)


@program
def bad_exceptions():
    class Odd(Exception):
        def __new__(cls):
            return 1

    def throw(value, cause):
        raise value from cause

    def catch(classes):
        try:
            raise KeyError
        except classes:
            return "caught"

    def bare():
        raise

    raised = attempt(throw, 1, None), attempt(throw, KeyError, 1), attempt(throw, Odd, None)
    return raised, attempt(catch, 1), attempt(catch, (KeyError, int)), attempt(bare)


@program
def matching_ignores_subclass_hooks():
    class Everything(type):
        def __subclasscheck__(cls, other):
            return True

    class Greedy(Exception, metaclass=Everything):
        pass

    try:
        raise KeyError
    except Greedy:
        return "hook"
    except KeyError:
        return "exact"


@program
def nested_finally():
    log = []

    def run(action):
        for i in range(2):
            try:
                try:
                    if action == "raise":
                        raise KeyError(i)
                    if action == "return":
                        return i
                    if action == "break":
                        break
                    continue
                finally:
                    log.append(("inner", describe(sys.exception())))
            finally:
                log.append("outer")
        return "end"

    return [attempt(run, action) for action in ("raise", "return", "break", "continue")], log


@program
def nested_handlers():
    log = []
    for i in range(2):
        try:
            raise KeyError(i)
        except KeyError as outer:
            try:
                raise ValueError(i)
            except ValueError as inner:
                log.append(describe(inner))
                if i:
                    continue
            log.append(sys.exception() is outer)
        log.append(sys.exception())
    return log


@program
def assertions():
    # Compiled here because pytest rewrites the asserts of the modules that it knows.
    scope = {}
    exec(compile("def check(a, b):\n    assert a\n    assert b, ('no', b)", __file__, "exec"), scope)
    return [attempt(scope["check"], a, b) for a, b in ((0, 1), (1, 0), (1, 1))]


@program
def with_statements():
    log = []

    def leave(how):
        for _ in range(1):
            with Manager(log, "a") as a, Manager(log, "b", how == "swallow"):
                if how == "return":
                    return echo(a)
                if how == "break":
                    break
                raise KeyError(how)
        return "after"

    return [attempt(leave, how) for how in ("return", "break", "swallow", "raise")], log


@program
def bad_context_managers():
    class OnlyEnter:
        def __enter__(self):
            pass

    class OnlyExit:
        def __exit__(self, *exception):
            pass

    class Asynchronous:
        async def __aenter__(self):
            pass

        async def __aexit__(self, *exception):
            pass

    class Failing(OnlyEnter):
        def __exit__(self, *exception):
            raise ValueError("exit")

    def use(manager):
        with manager:
            raise KeyError("body")

    return [attempt(use, manager) for manager in (1, OnlyEnter(), OnlyExit(), Asynchronous(), Failing())]


@program
def generator_as_context_manager():
    log = []

    @contextlib.contextmanager
    def managed():
        try:
            yield "value"
        except KeyError as error:
            log.append(describe(error))
        finally:
            log.append("finally")

    with managed() as value:
        raise KeyError(value)
    return log


@program
def generator_protocol():
    def accumulate(total):
        read = lambda: total
        while (amount := (yield read())) is not None:
            total += echo(amount, (yield "inner"))[0][0]
        return "done", total

    generator = accumulate(1)
    early = attempt(generator.send, 1)
    values = [next(generator), generator.send(2), generator.send(0)]
    return early, values, attempt(next, generator), attempt(next, generator)


@program
def generator_throw_and_close():
    log = []

    def worker():
        with Manager(log, "held"):
            try:
                yield 1
            except KeyError as error:
                yield describe(error)
                yield describe(sys.exception())
            finally:
                log.append("finally")

    generator, fresh = worker(), worker()
    log += next(generator), generator.throw(KeyError("k")), sys.exception(), next(generator)
    generator.close()
    return log, attempt(fresh.throw, ValueError("early")), list(fresh), list(generator)


@program
def misbehaving_generators():
    def leaks():
        yield next(iter(()))

    def raises():
        raise StopIteration("explicit")
        yield

    def stubborn():
        try:
            yield 1
        except GeneratorExit:
            yield 2

    generator = stubborn()
    next(generator)
    return attempt(list, leaks()), attempt(list, raises()), attempt(generator.close), list(generator)


@program
def yield_from():
    def inner():
        received = yield 1
        yield received
        return "result"

    def outer():
        yield echo((yield from inner()), (yield from [7, 8]))
        yield from ()

    generator = outer()
    return next(generator), generator.send("sent"), list(generator)


@program
def yield_from_delegates_throw_and_close():
    log = []

    def inner():
        try:
            yield 1
        except KeyError:
            yield "caught"
        except IndexError:
            return "returned"
        finally:
            log.append("inner finally")

    def outer(iterable):
        try:
            yield (yield from iterable)
        except ValueError as error:
            yield describe(error)
        finally:
            log.append("outer finally")

    for iterable, error in (
        (inner(), KeyError),
        (inner(), IndexError),
        (inner(), ValueError),
        ([1], ValueError),
    ):
        generator = outer(iterable)
        log += next(generator), generator.throw(error("thrown")), generator.close()
    return log


@program
def yield_from_plain_iterators():
    def outer(iterable):
        yield (yield from iterable)

    sent, stopped = outer([1]), outer([1])
    next(sent), next(stopped)
    return attempt(sent.send, 1), attempt(stopped.throw, StopIteration(5)), attempt(next, outer(1))


@program
def match_sequences_and_mappings():
    def classify(subject):
        match subject:
            case 0 | None:
                return "nothing"
            case [x, y] if x == y:
                return "pair", x
            case [first, *_, last]:
                return "ends", first, last
            case [*everything]:
                return "short", everything
            case {"kind": "a", "size": size, **rest}:
                return "sized", size, rest
            case {}:
                return "mapping"
            case other:
                return "other", other

    subjects = None, (1, 1), [1, 2, 3], [1], {"kind": "a", "size": 1, "x": 2}, {"kind": "a"}, "ab"
    return [classify(subject) for subject in subjects]


@program
def match_classes():
    class Point:
        __match_args__ = ("x", "y")

        def __init__(self, x, y):
            self.x, self.y = x, y

    def classify(subject):
        match subject:
            case Point(0, y=y):
                return "axis", y
            case Point(z=_):
                return "never"
            case Point(x, int(y)):
                return "point", x, y
            case str() as text:
                return "text", text

    return [classify(subject) for subject in (Point(0, 1), Point(2, 3), "s", 1.5)]


@program
def bad_patterns():
    class Keys:
        a = b = 1

    def positional(cls, subject):
        match subject:
            case cls(_, _, real=_):
                return "matched"

    def with_match_args(names):
        cls = type("Made", (int,), {"__match_args__": names})
        return attempt(positional, cls, cls())

    def duplicate_keys():
        match {1: 1, 2: 2}:
            case {Keys.a: _, Keys.b: _}:
                return "matched"

    classes = attempt(positional, len, 1), attempt(positional, int, 1), attempt(positional, Keys, Keys())
    arguments = [with_match_args(names) for names in (["imag"], ("imag",), ("imag", 1), ("imag", "real"))]
    return classes, arguments, attempt(duplicate_keys)


@program
def class_bodies():
    enclosing, shadowed = 1, 2

    class Body:
        """Documented."""

        first: int = enclosing
        second = first + len("ab")
        squares = [n * enclosing for n in range(2)]
        temporary = shadowed
        del temporary
        try:
            del temporary
        except NameError as error:
            message = str(error)
        import math

    names = [name for name in Body.__dict__ if not name.startswith("__")]
    return names, Body.second, Body.squares, Body.message, Body.__doc__, Body.__annotations__


@program
def metaclasses():
    log = []
    enclosing = "cell"

    class Recording(dict):
        def __setitem__(self, key, value):
            log.append(key)
            super().__setitem__(key, value)

    class Meta(type):
        @classmethod
        def __prepare__(cls, name, bases, **keywords):
            return Recording(enclosing="namespace")

        def __new__(cls, name, bases, namespace, **keywords):
            log.append(keywords)
            return super().__new__(cls, name, bases, dict(namespace))

    class Made(*(), metaclass=Meta, **{"flag": 1}):
        value = enclosing, abs(-1)

    return log, Made.value


@program
def super_calls():
    class Base:
        label = "base"

        def greet(self, *args, **kwargs):
            return ["base", args, kwargs]

    class Child(Base):
        def greet(self, *args):
            return [*super().greet(1, k=2), super().label, super(Child, self).greet(*args)]  # noqa: UP008

        def captures_self(self):
            return super().greet((lambda: self.label)()), super(*()).label, __class__.__name__

        def generate(self):
            yield super().label
            yield super().greet()

    child = Child()
    return child.greet(3), child.captures_self(), list(child.generate())


@program
def imports():
    import os.path
    import os.path as alias
    from collections import OrderedDict
    from collections import abc as renamed

    def missing_name():
        from os import no_such_name  # noqa: F401

    def missing_built_in_name():
        from sys import no_such_name  # noqa: F401

    def missing_module():
        import no_such_module  # noqa: F401

    failures = attempt(missing_name), attempt(missing_built_in_name), attempt(missing_module)
    return os.path is alias, OrderedDict.__name__, renamed.__name__, failures


@program
def recursion():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return fibonacci(4)


@program
def exception_groups():
    log = []
    try:
        raise ExceptionGroup("group", [KeyError(1), ValueError(2)])
    except* KeyError as keys:
        log.append(repr(keys))
    except* ValueError as values:
        log.append(repr(values))
    return log


@program
def coroutines():
    async def inner(n):
        return n + 1

    async def outer(n):
        return await inner((lambda: n)())

    def delegate(coroutine):
        yield from coroutine

    coroutine = outer(1)
    return attempt(next, delegate(coroutine)), attempt(coroutine.send, None)
