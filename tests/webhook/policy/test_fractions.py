"""The compiled Fraction must get no text of one character, or it writes into a shared constant."""

from contextlib import suppress

import pytest

from webhook.policy.dra import cel
from webhook.policy.model import quantity


def zero_byte():
    """Python keeps one object for all bytes of this value."""
    return list(bytes(2)[:1])


@pytest.mark.parametrize("text", ["7", "7.", ".7", "+7", "7%", "7/8", "7,0", "7m"])
def test_a_short_number_leaves_the_interpreter_whole(text):
    with suppress(quantity.BadValue):
        quantity.parse(text)
    assert zero_byte() == [0]


def test_so_does_one_in_a_selector():
    assert cel.evaluate("quantity('7').asInteger() == 7 && quantity('-500m').sign() == -1", {})
    assert zero_byte() == [0]


def test_a_percentage_of_one_digit_is_respelt():
    with pytest.raises(quantity.BadValue, match=r"write 0\.07$"):
        quantity.parse("7%")
