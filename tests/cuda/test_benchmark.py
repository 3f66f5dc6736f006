import math

import pytest

from benchmarks.gpu import Workload, measure


def workload(result):
    return Workload({"cuda": ([lambda: result], float), "cpu": ([lambda: 1.0], float)}, 0.1)


def test_a_right_result_is_timed():
    assert set(measure(workload(1.05), 1, math.inf)) == {"cuda", "cpu"}


@pytest.mark.parametrize("result", [1.2, math.nan])
def test_a_wrong_result_is_not(result):
    with pytest.raises(AssertionError, match="cuda disagrees"):
        measure(workload(result), 1, math.inf)


def test_nothing_is_timed_after_the_deadline():
    assert measure(workload(1.0), 1, -math.inf) == {}
