"""Records what some calls do to a dict and a list, and replays that on others, with no bytecode involved."""

import operator

from graphlift_variables import DirectTracer

settings, log = {"rate": 3, "name": "first"}, []

tracer = DirectTracer()
table, history = tracer.argument("settings", settings), tracer.argument("log", log)
doubled = tracer.call(operator.mul, tracer.call(operator.getitem, table, "rate"), 2)
tracer.call(list.append, history, tracer.call(dict.get, table, "name"))
check, replay = tracer.finish(doubled)
assert log == []  # Tracing changes nothing.

# The name was only passed along, so any will do. The rate was inspected, so it is guarded.
other_log = []
assert replay(check([{"rate": 3, "name": "second"}, other_log])) == 6
assert other_log == ["second"]
assert check([{"rate": 4, "name": "third"}, []]) is None
print(check.explain([{"rate": 4, "name": "third"}, []]))
