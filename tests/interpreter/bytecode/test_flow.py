from graphlift_interpreter.bytecode import Op, decode, live_slots, loop_headers


def at(function, marker):
    """The program, and the pc that loads the constant `marker`."""
    program = decode(function.__code__)
    return program, [(op, arg) for op, arg, _, _ in program.instructions].index((Op.CONST, marker))


def live_names(function, marker="here"):
    program, pc = at(function, marker)
    return {program.slot_names[slot] for slot in live_slots(program, pc)}


def test_a_slot_is_live_until_its_last_read():
    def function(used, finished, overwritten, deleted):
        print(finished, "here")
        overwritten = 1
        del deleted
        return used, overwritten

    assert live_names(function) == {"used", "deleted"}


def test_reads_in_handlers_and_later_iterations_count():
    def function(items, earlier, rescued, dead):
        for item in items:
            print(earlier, item)
            try:
                print("here")
                rescued = 1
            except KeyError:
                print(rescued)

    assert live_names(function) == {"earlier", "rescued"}


def test_writing_to_a_cell_needs_the_cell():
    def function(shared):
        read = lambda: shared
        print(read, "here")
        shared = 1

    assert live_names(function) == {"shared"}


def test_everything_is_live_where_the_frame_may_be_read():
    def inspects(a, b):
        return "here", locals()

    def goes_native(a, b):
        try:
            print("here")
        except* KeyError:
            pass

    assert live_names(inspects) == live_names(goes_native) == {"a", "b"}


def test_super_keeps_the_first_argument_and_the_class():
    class Child:
        def method(self, other):
            return "here", super()

    assert live_names(Child.method) == {"self", "__class__"}


def test_loop_headers_nest():
    def function(rows):
        print("before")
        for row in rows:
            print("outer")
            while row:
                try:
                    print("inner")
                except KeyError:
                    print("handler")
        print("after")

    headers = {
        name: loop_headers(*at(function, name)) for name in ("before", "outer", "inner", "handler", "after")
    }
    assert headers["before"] == headers["after"] == frozenset()
    assert len(headers["outer"]) == 1
    assert headers["outer"] < headers["inner"]
    assert headers["outer"] < headers["handler"]


def test_a_handler_that_rejoins_is_no_loop():
    def function(flag):
        try:
            print("body")
        except KeyError:
            print("handler")
        for _ in flag:
            pass

    assert not loop_headers(*at(function, "body")) and not loop_headers(*at(function, "handler"))
