"""docs/api.md says what the docstrings say."""

from automation import reference


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.render(), "run `nox -s api`"
