"""What generated programs are made of. Templates are separated by `;;` or a line break.

`$int` is an expression of that kind, `$.int` a variable, and `$=int` a variable that is assigned. After a
colon come the names that the template has bound for that part: `v` (any), `n` (int) and `e` (error).
Nothing here may depend on an address or grow without bound. So `member` has no hash by identity, and the
`repr` of arbitrary objects goes only to the log, where addresses are masked.
"""

import re


def table(text):
    return [part.strip() for part in re.split(";;|\n", text) if part.strip()]


def blocks(text):
    return text.strip().split("\n\n")


# Each kind's variables are the prefix with 0 or 1 (arguments of main) or with g (a global).
PREFIXES = {"int": "i", "float": "x", "str": "s", "list": "l", "dict": "d", "set": "u", "tuple": "t"}
PREFIXES |= {"deque": "q", "obj": "o", "fn": "c", "iterator": "r", "any": "a"}

LEAVES = {
    "int": table("0;; 1;; 2;; 3;; -1;; 7;; 300"),
    "float": table("0.5;; 1.0;; -0.0;; 2.25"),
    "str": table("'a';; 'b';; 'n';; '';; 'a b'"),
    "bool": table("True;; False"),
    "index": table("0;; 1;; -1;; 0;; 2"),
    "name": table("'n';; 'items';; 'extra';; 'k';; 'p'"),
    "member": table(
        "0;; 1;; 8;; 9;; 'a';; 'b';; 1.0;; True;; None;; (1, 'a');; Colour.RED;; Key(1);; Key(4)"
    ),
    "key": table("0;; 1;; 'a';; 'b';; 'n';; 1.0;; True;; (0, 1)"),
    "list": table("[];; [1, 2, 3];; [3, 1, 2, 1];; [[0], 'a'];; LoggedList([1, 2])"),
    "dict": table("""
        {};; {'a': 1, 'b': 2};; {1: [], 'n': 0, 0: 'z'};; OrderedDict(b=1, a=2);; defaultdict(list, a=[1])
        LoggedDict(a=1);; Output(n=1, a=2);; Counter('aba');; {Key(1): 1, Colour.RED: 2, len: 3}
    """),
    "set": table("set();; {1, 9};; {'a', 0, 8};; LoggedSet([1, 2]);; {Key(1), 1}"),
    "tuple": table("();; (1, 2);; (0, [1], 'a');; Pair(1, [2]);; Row(2, 1)"),
    "deque": table("deque();; deque([1, 2, 3]);; deque([1, 2], 2)"),
    "obj": table("A();; B(2);; A(3);; B();; Slots(1);; Record(2);; SimpleNamespace(n=1, items=[2])"),
    "own": table("A();; B(2)"),
    "fn": table("f0;; f1;; note;; weight;; counter(0);; functools.partial(f1, y=2);; A().m;; type"),
    "iterator": table("iter([1, 2, 3]);; g0(1);; Countdown(3);; iter(range(3));; iter({'a': 1, 'b': 2})"),
    "generator": table("g0(0);; g1(2)"),
    "iterable": table("range(3);; 'ab';; (1, 2)"),
    "ints": table("range(3);; [3, 1, 2];; (2, 0);; range(4, 0, -2)"),
    "any": table("None;; 1;; 'a';; [1];; (1, 2);; 2.5;; Colour.BLUE;; Level.HIGH;; {'a': 1}"),
    "class": table("""
        int;; str;; list;; dict;; tuple;; A;; B;; Pair;; Shape;; Record;; (int, float);; list | None
        collections.abc.Mapping;; collections.abc.Iterable
    """),
    "error": table("KeyError('a');; ValueError(1, 2);; Failure(3);; StopIteration(4);; IndexError()"),
    "caught": table("Exception;; KeyError;; LookupError;; (ValueError, TypeError);; Failure;; BaseException"),
    "manager": table("Manager(False);; Manager(True);; managed(1);; contextlib.suppress(LookupError)"),
}

EXPRESSIONS = {
    "int": table("""
        $int + $int;; $int - $int;; $int * $int % 97;; $int // $int;; $int % 3;; -$int;; $int & $int
        $int << 1;; len($list);; len($dict);; len($set);; len($str);; len($tuple);; len($deque);; $obj.n
        $own.k;; $own.p;; abs($int);; min($int, $int);; max($ints, default=0);; sum($ints);; int($float)
        round($float);; $list.count($any);; $list.index($any);; $tuple.count($any);; weight($any)
        $int if $bool else $int;; $int or $int;; $int and $int;; note($int);; divmod($int, 3)[1]
        math.floor($float);; math.prod($ints) % 97;; functools.reduce(operator.add, $ints, 0)
        $str.find($str);; len($dict.keys() & $dict.keys());; int($bool);; Level.HIGH + $int
        Colour.BLUE.value;; Square().area();; hash(Frozen($int)) % 5;; $own.build($int).n
        len(ChainMap($dict, $dict));; Counter($ints)[$int];; operator.length_hint($list)
    """),
    "float": table(
        "$float + $int;; $float * 0.5;; $int / 4;; math.sqrt(abs($float));; float($int);; -$float"
    ),
    "str": table("""
        ($str + $str)[:8];; $str.upper();; str($int);; f'{$.int}-{$.str!r}'[:9];; f'{$.float:.1f}'
        $str[::-1];; '%s/%d' % ($str[:3], $int);; '{}:{x}'.format($int, x=$float)
        '-'.join(map(str, $ints))[:9];; type($any).__name__;; $str.replace('a', 'b');; repr($member)
        Colour.RED.name;; f'{$.int:>{3}}'
    """),
    "bool": table("""
        $int < $int;; $int == $int;; $int <= $int < $int;; not $any;; bool($list);; bool($dict);; bool($obj)
        $any == $any;; $any != $any;; $any is None;; $list is $list;; $obj is $obj;; $dict is not $dict
        $key in $dict;; $any in $list;; $member in $set;; $any not in $tuple;; $str in $str;; $any in $deque
        $list == $list;; $dict == $dict;; $tuple < $tuple;; $set <= $set;; $obj == $obj;; $obj < $obj
        isinstance($any, $class);; issubclass(type($any), $class);; hasattr($obj, $name);; callable($any)
        any($bool:v for v in $iterable);; all($iterable);; $bool and $bool;; $bool or $bool;; $float > $int
        ($key, $any) in $dict.items();; $any in $dict.values();; $set.isdisjoint($ints);; $any in $own
        $str.startswith($str);; Frozen($int) < Frozen($int);; sys.exception() is None;; $int in $ints
    """),
    "index": table("$int % 2;; $int"),
    "member": table("$int;; $str;; ($int, $str);; Key($int);; frozenset([$int]);; Frozen($int)"),
    "key": table("$member;; $member;; $int;; $str;; $.own;; ($key, $key);; A;; note;; math;; Colour.BLUE"),
    "list": table("""
        [$any, $any];; [$.list, $.list];; [*$iterable];; list($iterable);; ($list + $list)[:6]
        $list[$index:];; $list[::-1];; [$any] * 2;; $list.copy();; [$any:v for v in $iterable];; $obj.items
        sorted($ints);; [$int:n for n in $ints if $bool:n]
        [($any:vn, n) for n in range(2) for v in $iterable][:6];; sorted($iterable, key=weight, reverse=$bool)
        LoggedList($iterable);; copy.copy($list);; $str.split();; copy.deepcopy($list)
        [lambda x: $any:n for n in range(2)];; list($dict.items());; note($list)
    """),
    "dict": table("""
        {$key: $any};; {$key: $any, $key: $any};; {**$dict, $key: $any};; dict($dict);; dict(a=$any, n=$int)
        $dict.copy();; $dict | $dict;; {n: $any:n for n in $ints};; dict(zip('abn', $iterable));; vars($own)
        dict.fromkeys($ints, $any);; OrderedDict($dict);; defaultdict(int, $dict);; LoggedDict($dict)
        Output($dict);; Counter($ints);; echo(a=$any, **{'b': $any})[1];; copy.deepcopy($dict);; $own.__dict__
        dataclasses.asdict(Record($int));; Pair($any, $any)._asdict();; dict(MappingProxyType($dict))
    """),
    "set": table("""
        {$member, $member};; set($ints);; $set | $set;; $set & $set;; $set - $set;; $set ^ $set;; $set.copy()
        {$int:n for n in $ints};; {*$ints, $member};; $set.union($ints);; $set.intersection($ints)
    """),
    "tuple": table("""
        ($any,);; ($any, $any);; tuple($iterable);; ($tuple + $tuple)[:5];; $tuple[1:]
        (*$iterable, $any)[:5];; Pair($any, right=$any);; Pair(1, 2)._replace(left=$any);; Row($any, $any)
        echo(*$iterable)[0]
    """),
    "deque": table("deque($iterable);; deque($iterable, maxlen=3);; $deque.copy()"),
    "obj": table("$own;; $own;; Slots($int);; Record($int, $list);; copy.copy($obj);; copy.deepcopy($obj)"),
    "own": table("A($int);; B($int);; $.own;; $.own;; $.own;; B.build($int);; type($.own)($int)"),
    "fn": table("""
        lambda v: $any:v;; lambda v, n=$int: $any:vn;; functools.partial(echo, $any, k=$any);; $own.m;; $own
        logged(f0);; $list.append;; $dict.get;; counter($int);; operator.itemgetter(0);; B.build;; A.helper
    """),
    "iterator": table("""
        iter($iterable);; $generator;; $generator;; ($any:v for v in $iterable);; map($fn, $iterable)
        filter(None, $iterable);; zip($iterable, $iterable);; enumerate($iterable, $int);; reversed($list)
        itertools.chain($iterable, $iterable);; itertools.islice($iterable, 2);; Countdown($int % 4)
        itertools.product($ints, 'ab');; itertools.accumulate($ints);; itertools.repeat($any, 2);; iter($list)
        itertools.zip_longest($iterable, $ints);; itertools.pairwise($iterable);; reversed($dict)
    """),
    "generator": table("g0($any);; g1($any);; ($any:n for n in $ints if $bool:n)"),
    "iterable": table("""
        $list;; $list;; $tuple;; $dict;; $dict.items();; $dict.values();; $dict.keys();; $set;; $deque;; $ints
        $iterator;; $iterator;; $str;; $own
    """),
    "ints": table("range($int % 4);; [$int, $int];; ($int:n for n in range(2));; map(weight, $iterable)"),
    "any": table("""
        $int;; $int;; $str;; $float;; $bool;; $list;; $list;; $dict;; $set;; $tuple;; $deque;; $obj;; $obj
        $fn;; $iterator;; $error;; $list[$index];; $tuple[$index];; $dict[$key];; $dict.get($key)
        $deque[$index];; $dict.get($key, $any);; $dict.pop($key, None);; $dict.setdefault($key, $any)
        $list.pop();; $fn($any);; $fn($any);; $own.m($any);; f0($any);; f1($any, $any, $any, z=$any)
        f1(y=$any, x=$any);; getattr($obj, $name, $any);; $obj.extra;; next($iterator);; next($iterator, $any)
        $any or $any;; $own + $any;; $int + $own;; $own[$key];; $own.lazy;; $own.stored;; $own.hidden
        $dict.keys();; max($iterable, key=weight, default=None);; ChainMap($dict, $dict).get($key)
        slice($int, None);; MappingProxyType($dict)[$key];; $any if $bool else $any
        super(B, B($int)).m($any);; $.any
    """),
    "error": table("KeyError($any);; ValueError($int, $str);; Failure($any);; RuntimeError($str)"),
    "manager": table("Manager($bool);; managed($any);; contextlib.nullcontext($any)"),
}

SIMPLE = table("""
    $=int = $int;; $=int += $int;; $=str = $str;; $=float = $float;; $=list = $list;; $=dict = $dict
    $=set = $set;; $=tuple = $tuple;; $=obj = $obj;; $=fn = $fn;; $=iterator = $iterator;; $=any = $any
    $=any = $any;; $=deque = $deque;; $=any, $=any = $any, $any;; $=any, *$=list = $iterable
    ($=any, $=any), $=int = $iterable, $int;; $=any = $=list = $list;; log.append(($=int := $int) + 1)
    log.append($any);; log.append($any);; log.append($bool);; log.append($int);; log.append($list)
    log.append($dict);; log.append(repr($any));; log.append(f'{$.any} {$.list!r}');; log.append(str($error))
    $list.append($any);; $.list.append($.list);; $list.extend(list($iterable)[:4]);; $=list += $tuple[:3]
    $.list.insert($index, $any);; $.list[$index] = $any;; del $.list[$index];; $.list[$index:2] = $iterable
    $.list.remove($any);; $.list.reverse();; $.list.sort(key=weight);; $.list.clear();; del $.list[::2]
    $.list[0], $.list[-1] = $any, $any;; $.list[$index] += $any;; $.list.pop($index);; $dict[$key] = $any
    $.dict[$key] = $any;; $.dict[$key] = $.dict;; del $.dict[$key];; $.dict.pop($key);; $.dict.update($dict)
    $.dict.update(a=$any);; $=dict |= $dict;; $.dict.clear();; $.dict[$key] += $int
    log.append($.dict.popitem());; $.dict.move_to_end($key, last=$bool)
    $.dict.setdefault($key, []).append(1);; $.set.add($member);; $.set.discard($member)
    $.set.remove($member);; $.set.update($ints);; $=set |= $set;; $=set -= $set;; $=set &= $set
    log.append($.set.pop());; $.set.clear();; $.deque.append($any);; $.deque.appendleft($any)
    $.deque.rotate($index);; log.append($.deque.popleft());; $.deque.extend($tuple);; $.deque[$index] = $any
    $obj.n = $int;; $.obj.n += $int;; $.obj.extra = $any;; $.obj.items = $list;; del $.obj.extra
    $.obj.extra = $.obj;; setattr($.obj, $name, $int);; delattr($.obj, $name);; $own.p = $int
    $own.stored = $any;; $own.hidden = $any;; $own[$key] = $any;; A.k = $int;; B.k = $int;; $=obj += $int
    vars($own)[$name] = $int;; $fn($any);; f0.tag = $any;; assert $bool, $any
    import math as module; log.append(module.pi)
""")
JUMPS = table(
    "raise $error;; raise $error from $error;; raise $error from None;; raise KeyError;; return $any"
)
IN_LOOP = table("break;; continue")
IN_HANDLER = table("raise;; raise $error from e;; log.append(e);; e.add_note('seen');; log.append(e.args)")
IN_GENERATOR = table("yield $any;; yield $any;; log.append((yield $any));; $=any = yield from $iterable")
BREAKS = table("graph_break();; graph_break();; print($any);; print($int, $str, sep='|')")

COMPOUND = blocks("""
if $bool:
    $block

if $any:
    $block
elif $bool:
    $block
else:
    $block

for v in $iterable:
    $loop:v

for n in $ints:
    $loop:n
else:
    $block

for n, v in enumerate($iterable):
    $loop:vn

fuel = Countdown(3)
while next(fuel, None) is not None and $bool:
    $loop

try:
    $block
except $caught as e:
    $handler:e

try:
    $block
    raise $error
except $caught as e:
    $handler:e
except Exception:
    $block

try:
    $block
except $caught:
    $block
else:
    $block
finally:
    $block

try:
    $block
finally:
    $block

with $manager as v:
    $block:v

with $manager, $manager:
    $block

with contextlib.ExitStack() as stack:
    stack.callback(note, $any)
    stack.enter_context($manager)
    $block

match $any:
    case 0 | 1 | None:
        $block
    case int(n) if $bool:n:
        $block:n
    case [v, *_]:
        $block:v
    case {'a': v, **rest}:
        log.append((v, rest))
    case A(n=v) | Record(v):
        $block:v
    case _:
        log.append('no match')

match $tuple:
    case Pair(v, [_]) | (_, v):
        $block:v
    case (_, *middle, str()):
        log.append(middle)

def inner(v, n=$int):
    $function:vn
$=fn = inner
log.append(inner($any))

@logged
def inner(v=None, *rest, n=1):
    $function:vn
log.append(inner(*$tuple))

def produce(v):
    $generating:v
$=iterator = produce($any)
log.append(next($.iterator, None))

running = $generator
log.append(next(running, None))
$block
log.append(running.send($any))

running = $generator
$=iterator = running
log.append(next(running, None))
log.append(running.throw($error))

running = $generator
log.append(next(running, None))
running.close()

class Local(A):
    k = $int
    def m(self, v):
        $function:v
$=obj = Local($int)
log.append($.own.m($any))

class Plain:
    def __init__(self, n):
        self.n = n
        self.items = $list
    def __eq__(self, v):
        return $bool:v
$=obj = Plain($int)

saved = $.any
del saved
if $bool:
    saved = $any
log.append(saved)
""")

# A program's classes each take a few of these.
MEMBERS = blocks("""
def __getattr__(self, name):
    if name[0] == '_' or name == 'k':
        raise AttributeError(name)
    return len(name)

def __getattribute__(self, name):
    if name == 'n':
        log.append(name)
    return object.__getattribute__(self, name)

def __setattr__(self, name, value):
    log.append(name)
    object.__setattr__(self, name, value)

def __delattr__(self, name):
    log.append(name)
    super().__delattr__(name)

def __eq__(self, other):
    return self.n == other.n if isinstance(other, A) else NotImplemented
def __hash__(self):
    return 1

def __lt__(self, other):
    return self.n < other.n

def __bool__(self):
    return self.n > 1

def __len__(self):
    return len(self.items)

def __iter__(self):
    yield self.n
    yield from self.items

def __contains__(self, v):
    return $any:v

def __getitem__(self, key):
    return self.items[key]
def __setitem__(self, key, value):
    self.items.append((key, value))

def __call__(self, v):
    $function:v

def __add__(self, v):
    return $any:v if type(v) is int else NotImplemented
def __radd__(self, v):
    return note(self.n)

def __iadd__(self, n):
    self.n += n
    return self

def __repr__(self):
    return f'{type(self).__name__}({self.n})'

@functools.cached_property
def lazy(self):
    return $any

stored = Stored()
hidden = Fallback()
""")

# In reverse order of definition.
DEFINITIONS = {
    "g1": "def g1(v):\n    try:\n        yield from g0(v)\n    finally:\n        note(v)\n    return $any:v",
    "g0": "def g0(v):\n    $generating:v",
    "f1": "def f1(x, y=1, *rest, z=[], **others):\n    v = x, y, rest, z, others\n    $function:v",
    "f0": "def f0(v):\n    $function:v",
    "counter": """\
def counter(n):
    def count(v):
        nonlocal n
        n += 1
        return $any:vn
    return count""",
    "B": """\
class B(A):
    def __init__(self, n=2):
        super().__init__(n + 1)
        self.extra = [n]
    def m(self, v):
        return super().m(v), self.k
    $members""",
    "A": """\
class A($bases):
    k = 5
    def __init__(self, n=1):
        self.n = n
        self.items = [n]
    def m(self, v):
        self.n += 1
        $function:v
    @property
    def p(self):
        return self.n * 2
    @p.setter
    def p(self, n):
        self.n = n
    @classmethod
    def build(cls, n):
        return cls(n)
    @staticmethod
    def helper(v):
        return [v]
    $members""",
}
PLAIN_DEFINITIONS = {
    "g1": "def g1(v):\n    return (yield from [v, 2])",
    "g0": "def g0(v):\n    yield (yield v)\n    yield 2",
    "f1": "def f1(x, y=1, *rest, z=[], **others):\n    return x, y, z",
    "f0": "def f0(v):\n    return [v]",
    "counter": "def counter(n):\n    return lambda v: n",
    "B": "class B(A):\n    k = 6",
}
LEAVES["bases"] = table("object;; object;; object;; Square;; metaclass=Meta")

# Ways to change one piece of reachable state. The first name in each is what it changes.
CHANGES = table("""
    $=int += 1;; $=int = bool($.int);; $=int = float($.int);; $=float = -$.float;; $=str += 'a';; $=any = $any
    $=list = $.list;; $=list = $list;; $=list = LoggedList($.list);; $.list.append($any)
    $.list[$index] = $any;; $.list.pop();; $.list.reverse();; $.list[0].append(5);; $=any = $.list
    $=any = $.obj;; $=tuple = $tuple;; $=dict = $.dict;; $=dict = $dict;; $.dict[$key] = $any
    $.dict.popitem();; $=dict = OrderedDict($.dict);; $.dict['a'] = $.dict.pop('a');; $.dict.move_to_end('b')
    $.dict.default_factory = int;; $.dict[1.0] = $.dict.pop(1);; $.set.add($member);; $.set.pop()
    $=set = $.set;; $=set = $set;; $.deque.rotate();; $=deque = deque($.deque, 3);; $=obj = $.obj
    $=obj = $obj;; $.obj.n += 1;; $.obj.extra = $any;; del $.obj.n;; $.obj.items = $.list;; $.obj.k = 9
    $.obj.m = note;; $.obj.__class__ = B;; $.obj.__dict__ = {'items': [], 'n': 8};; $=fn = $fn
    $.fn.__closure__[-1].cell_contents = 9;; $.fn.keywords['y'] = 9;; $=iterator = $iterator
    next($.iterator);; A.k = 6;; B.k = 7;; A.m = lambda self, v: 8;; del B.m;; A.p = 3;; A.extra = 4
    A.n = property(lambda self: 9, lambda self, n: None);; A.__getattr__ = lambda self, name: Key(1).n
    A.__bool__ = lambda self: False;; A.__init__.__defaults__ = (4,);; A.__eq__ = lambda self, other: True
    A.__setattr__ = lambda self, name, v: object.__setattr__(self, name, note(v))
    f0.__code__ = (lambda v: 'patched').__code__;; f1.__defaults__ = (9,);; f1.__kwdefaults__['z'] = 1
    f0.__globals__['f0'] = weight;; len; globals()['len'] = lambda sized: 2;; note; globals()['note'] = weight
""")
