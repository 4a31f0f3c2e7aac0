import sys

import pytest

from tests.stress.trials import TRIALS


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak RSS from /proc")
@pytest.mark.parametrize("name", TRIALS)
def test_the_short_form_holds(name):
    report = TRIALS[name](short=True)
    assert not report.failures, report
