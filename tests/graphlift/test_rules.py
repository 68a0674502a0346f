"""`graphlift.rules`. A rule lasts for the whole process, so each test teaches a function of its own."""

import binascii
import functools
import zlib

import numpy as np
import pytest
import torch

import graphlift
from compiled import check
from graphlift import rules

X = torch.arange(6.0).view(2, 3)


def codes_of_breaks(function, *arguments):
    compiled = graphlift.compile(function, backend="eager")
    torch.testing.assert_close(compiled(*arguments), function(*arguments))
    return [each.reason.code for each in graphlift.explain(compiled).breaks]


def test_a_pure_function_runs_during_capture_and_its_arguments_are_guarded():
    def hashed(x, key):
        return x + binascii.crc_hqx(key, 0)

    assert codes_of_breaks(hashed, X, b"a") == ["opaque-call"]
    assert rules.pure(binascii.crc_hqx) is binascii.crc_hqx
    check(hashed, (X, b"a"), (X, b"b"), (X, b"a"), graphs=2)


def test_a_pure_function_still_raises_its_own_error():
    rules.pure(zlib.adler32)
    check(lambda x, key: x + zlib.adler32(key), (X, "not bytes"), fullgraph=False)


def test_a_stand_in_applies_only_to_its_class_and_signature():
    @rules.traced_as(np.flipud, when=torch.Tensor)
    def flipud(x, /):
        return x.flip(0)

    assert torch.equal(
        graphlift.compile(lambda x: np.flipud(x), backend="eager", fullgraph=True)(X), X.flip(0)
    )
    outside = np.arange(2)
    assert "opaque-call" in codes_of_breaks(lambda x: (x + 1, np.flipud(outside).tolist()), X)
    assert "opaque-call" in codes_of_breaks(lambda x: (x + 1, np.flipud(m=outside).tolist()), X)


def test_a_rule_for_a_callable_object_leaves_others_of_its_class_alone():
    rules.pure(np.cbrt)
    check(lambda x, f: x + float(f(8.0)), lambda: (X, np.cbrt), lambda: (X, np.exp2), fullgraph=False)
    assert not codes_of_breaks(lambda x: x + float(np.cbrt(8.0)), X)


@pytest.mark.parametrize(
    ("teach", "said"),
    [
        (lambda: rules.pure(3), "a rule needs a callable, not int"),
        (lambda: rules.pure([].copy), "is a bound method"),
        (lambda: rules.traced_as(len, when="Tensor"), "`when` must be a class"),
        (lambda: rules.traced_as(len)(functools.partial(len)), "a stand-in must be a Python function"),
    ],
)
def test_a_bad_rule_is_refused(teach, said):
    with pytest.raises(TypeError, match=said):
        teach()
