"""For those who build a layer on this one. Unlike the names of the package itself, these may change."""

from graphlift_sources import reads
from graphlift_sources.reads import class_dict, instance_dict
from graphlift_sources.steps import getter_of, show
from graphlift_sources.tensors import facts_of, is_tensor_type
from graphlift_sources.weak import Pin

__all__ = ["Pin", "class_dict", "facts_of", "getter_of", "instance_dict", "is_tensor_type", "reads", "show"]
