"""A program that was written against a release keeps working. `released.txt` may only grow."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.torch

RELEASED = set(Path(__file__).with_name("released.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def today():
    from .surface import facts

    return facts()


def test_all_that_was_released_is_still_there(today):
    assert sorted(fact for fact in RELEASED - today if " requires " not in fact) == []


def test_nothing_that_was_released_requires_more(today):
    added = (fact.partition(" requires ") for fact in today - RELEASED)
    assert [(name, what) for name, _, what in added if f"{name} exists" in RELEASED and what] == []
