"""A tensor type for the layers that know no array library."""

from graphlift_sources import TensorFacts, register_tensor_type


class Toy:
    def __init__(self, *sizes, **changes):
        strides = tuple(range(len(sizes), 0, -1))
        self.facts = TensorFacts("float", "cpu", False, False, True, sizes, strides, 0)._replace(**changes)


register_tensor_type(Toy, lambda toy: toy.facts)
