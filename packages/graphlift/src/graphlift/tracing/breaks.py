"""The graph breaks that come from torch."""

from graphlift_variables import Reason

TENSOR_DATA = Reason("tensor-data", "Keep the value in a tensor (torch.where, masks), or accept one break.")
RANDOM_VALUE = Reason("random-value", "Use the number only in arithmetic with tensors, or accept one break.")
DATA_SHAPE = Reason("data-dependent-shape", "Use a mask of fixed shape in place of selecting elements.")
TENSOR_STATE = Reason(
    "tensor-state", "The limit is graphlift's: no graph holds a change to memory or autograd of this kind."
)
TENSOR_KIND = Reason("tensor-kind", "Pass dense tensors of a plain class to have their operations captured.")
ARGUMENT = Reason("op-argument", "Pass tensors, numbers, or lists of them; convert other objects outside.")
NO_FAKE = Reason(
    "no-fake-kernel", "Give the operator a fake implementation with torch.library.register_fake."
)
FOREIGN_MODE = Reason("foreign-mode", "Call the compiled function outside that mode.")
TORCH_RUNTIME = Reason("torch-runtime", "The limit is graphlift's: it leaves this part of torch to Python.")
FAILURE_ORDER = Reason("failure-order", "Move in-place updates of large inputs after indexing operations.")
OVERRIDE = Reason("torch-function", "Pass the overridden operation only tensors, numbers and lists of them.")
NESTED_GRAPH = Reason(
    "nested-graph", "Have the function return its tensors, and change nothing that existed before it."
)
CUSTOM_FUNCTION = Reason(
    "autograd-function", "Keep only tensors and constants on ctx, and make backward depend on nothing else."
)
BACKWARD = Reason(
    "backward",
    "Make the forward pass in the same call with no break in between, and leave its leaves unhooked.",
)
