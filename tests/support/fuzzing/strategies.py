"""The writer as a hypothesis strategy."""

import functools

from hypothesis import HealthCheck, reject, settings
from hypothesis import strategies as st

from .properties import Unsuitable
from .writer import Writer

seeded = functools.partial(
    settings, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@st.composite
def programs(draw, uses_torch=False):
    return Writer(lambda count: draw(st.sampled_from(range(count))), uses_torch).program()


def assert_holds(check, *args):
    try:
        difference = check(*args).difference
    except Unsuitable:
        reject()
    assert difference is None, difference
