import pytest

from tests.stress import weights


@pytest.mark.slow
def test_the_trial_fails_on_a_server_that_splits_otherwise():
    report = weights.run("held", short=True, heavy_weight=2)
    assert report.failures == ["the split is not within 15% of 3 to 1"]
