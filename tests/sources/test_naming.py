from types import FunctionType

from graphlift_sources import Constant, Local
from source_cases import KEY, overriding


def make(scale):
    def scaled(x, shift=0, bias=1):
        return x * scale + shift + bias

    return scaled


def test_a_route_through_modules_reads_as_the_user_wrote_it():
    source = Local(0, "self").child("layers").child("3").parameter("weight").size(0)
    assert source.name == "self.layers[3].weight.shape[0]"
    assert repr(source) == "<source self.layers[3].weight.shape[0]>"


def test_a_functions_variables_are_named_once_it_is_in_reach():
    function = Local(0, "f")
    cell = function.field(FunctionType.__closure__).item(0).contents()
    assert (cell.name, cell.name_given([make(2)])) == ("(a variable of f)", "scale")
    assert function.default(1).name_given([make(2)]) == "bias"
    assert function.default(5).name_given([make(2)]) == "(a default of f)"
    assert function.default(0).name_given([3]) == "(a default of f)"


def test_a_global_goes_by_its_bare_name():
    assert Constant(make).field(FunctionType.__globals__).entry("CONFIG").entry("lr").name == "CONFIG['lr']"


def test_a_label_renames_a_source_and_its_descendants():
    argument = Local(1, "args").item(0)
    argument.label = "input_ids"
    assert (argument.size(0).name, argument.base.name) == ("input_ids.shape[0]", "args")


def test_an_attribute_that_is_no_identifier_shows_its_dict():
    assert Local(0, "x").attribute("a b").name == "x.__dict__['a b']"


def test_naming_runs_no_repr():
    root = Local(0, "x")
    assert root.entry(overriding(object)()).name == "x[<Ownobject>]"
    assert root.entry((KEY, 1)).name == "x[(<Key>, 1)]"
