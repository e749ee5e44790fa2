import pytest

pytest.register_assert_rewrite("tests.webhook.policy.rig", "tests.webhook.policy.live")
