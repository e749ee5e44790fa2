import logging

from common.logs import LogOnce


def test_a_problem_is_logged_when_it_appears_changes_or_comes_back(caplog):
    problem = LogOnce(logging.getLogger("x").warning)
    for message in ("100% full", "100% full", "refused", "refused"):
        problem.log(message)
    problem.reset()
    assert problem.message is None
    problem.log("refused")
    assert caplog.messages == ["100% full", "refused", "refused"]
