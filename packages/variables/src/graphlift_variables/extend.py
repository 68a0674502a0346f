"""For those who build a layer on this one. Unlike the names of the package itself, these may change."""

from graphlift_variables.core.breaks import (
    CHANGING_VALUE,
    ESCAPES,
    FIRST_IMPORT,
    FIRST_USE,
    NEEDS_FRAME,
    NEXT_ITERATION,
    OPAQUE_CALL,
    RAISES,
    REQUESTED,
    TOO_LARGE,
    UNMODELLED,
    UNROLL_LIMIT,
    Declined,
)
from graphlift_variables.core.lazy import Lazy
from graphlift_variables.core.rulebook import MRO, Rule, calling
from graphlift_variables.core.variable import (
    FALSE,
    FINISHED,
    NO_KEYWORDS,
    NONE,
    NOT_IMPLEMENTED,
    SCALARS,
    TRUE,
    Raised,
    boolean,
)
from graphlift_variables.direct import DirectTracer
from graphlift_variables.heap import Heap
from graphlift_variables.polyfills import POLYFILLS, REAL_CLASSES, object_model
from graphlift_variables.polyfills.primitives import (
    EXHAUSTED,
    MISSING,
    UNBOUND,
    advance,
    class_lookup,
    is_subtype,
    lookup_special,
    type_name,
    untraceable,
)
from graphlift_variables.polyfills.versions import SINCE_3_12, SINCE_3_13, SINCE_3_14
from graphlift_variables.rules.classes import derives
from graphlift_variables.rules.text import join_strings
from graphlift_variables.rules.threads import Locking
from graphlift_variables.semantics.attributes import find_attribute, get_attribute
from graphlift_variables.semantics.calls import by_rule, call, describe
from graphlift_variables.semantics.identity import identical
from graphlift_variables.semantics.loading import C_FIELDS, C_METHODS, TUPLE_GETTER, is_pinned
from graphlift_variables.values.classes import Class, Module, is_fixed
from graphlift_variables.values.exceptions import (
    ARGS,
    CAUSE,
    CONTEXT,
    TRACEBACK,
    Error,
    name_missing_attribute,
    new_error,
)
from graphlift_variables.values.functions import (
    CLOSURE,
    FIELDS,
    GLOBALS,
    Function,
    bind,
    binding_error,
    new_function,
)
from graphlift_variables.values.instances import CELL_CONTENTS, Built, Cell, Method, Scalar
from graphlift_variables.values.keys import is_simple
from graphlift_variables.values.mappings import Dict, new_dict
from graphlift_variables.values.numbers import Number, Text, compute, spell
from graphlift_variables.values.sequences import (
    List,
    Slice,
    Tuple,
    exact_items,
    has_own_constructor,
    new_list,
    new_slice,
    new_tuple,
)
from graphlift_variables.values.sets import Set

__all__ = [
    "ARGS",
    "CAUSE",
    "CELL_CONTENTS",
    "CHANGING_VALUE",
    "CLOSURE",
    "CONTEXT",
    "C_FIELDS",
    "C_METHODS",
    "ESCAPES",
    "EXHAUSTED",
    "FALSE",
    "FIELDS",
    "FINISHED",
    "FIRST_IMPORT",
    "FIRST_USE",
    "GLOBALS",
    "MISSING",
    "MRO",
    "NEEDS_FRAME",
    "NEXT_ITERATION",
    "NONE",
    "NOT_IMPLEMENTED",
    "NO_KEYWORDS",
    "OPAQUE_CALL",
    "POLYFILLS",
    "RAISES",
    "REAL_CLASSES",
    "REQUESTED",
    "SCALARS",
    "SINCE_3_12",
    "SINCE_3_13",
    "SINCE_3_14",
    "TOO_LARGE",
    "TRACEBACK",
    "TRUE",
    "TUPLE_GETTER",
    "UNBOUND",
    "UNMODELLED",
    "UNROLL_LIMIT",
    "Built",
    "Cell",
    "Class",
    "Declined",
    "Dict",
    "DirectTracer",
    "Error",
    "Function",
    "Heap",
    "Lazy",
    "List",
    "Locking",
    "Method",
    "Module",
    "Number",
    "Raised",
    "Rule",
    "Scalar",
    "Set",
    "Slice",
    "Text",
    "Tuple",
    "advance",
    "bind",
    "binding_error",
    "boolean",
    "by_rule",
    "call",
    "calling",
    "class_lookup",
    "compute",
    "derives",
    "describe",
    "exact_items",
    "find_attribute",
    "get_attribute",
    "has_own_constructor",
    "identical",
    "is_fixed",
    "is_pinned",
    "is_simple",
    "is_subtype",
    "join_strings",
    "lookup_special",
    "name_missing_attribute",
    "new_dict",
    "new_error",
    "new_function",
    "new_list",
    "new_slice",
    "new_tuple",
    "object_model",
    "spell",
    "type_name",
    "untraceable",
]
