"""`eventually` must not hide a fault that mends itself."""

from unittest.mock import Mock

import pytest

from gpugate.demo.api import ApiError
from tests.e2e.wait import eventually

NOT_YET = [AssertionError(), ApiError(404, "not found"), FileNotFoundError()]
OUTAGES = [ApiError(500, "failed calling webhook"), ConnectionRefusedError(), TimeoutError()]


@pytest.mark.parametrize("error", NOT_YET, ids=repr)
def test_what_is_not_there_yet_is_waited_for(error):
    assert eventually(Mock(side_effect=[error, "there"]), interval=0) == "there"


@pytest.mark.parametrize("error", OUTAGES, ids=repr)
def test_an_outage_is_raised_at_once_unless_it_is_expected(error):
    with pytest.raises(type(error)):
        eventually(Mock(side_effect=[error, "back"]), interval=0)
    assert eventually(Mock(side_effect=[error, "back"]), interval=0, outage=True) == "back"
