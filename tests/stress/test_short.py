import sys

import pytest

from tests.stress.trials import TRIALS
from tests.stress.ways import WAYS


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak RSS from /proc")
@pytest.mark.parametrize("name", TRIALS)
@pytest.mark.parametrize("way", WAYS)
def test_the_short_form_holds(name, way):
    report = TRIALS[name](way, short=True)
    assert not report.failures, report
