from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from loadaware.core.history.owners import Census
from loadaware.core.history.settings import DAY, HistorySettings
from loadaware.daemon.learning.backlog import Backlog


@given(st.floats(1.7e9, 1.7e9 + DAY))
def test_each_sample_of_a_first_start_reaches_back_to_the_one_before(now):
    backlog = Backlog(HistorySettings())
    backlog.extend_to(now, Census())

    pieces = [read.piece for read in backlog.reads if read.subject == "use"]
    samples = sorted((time, piece.step) for piece in pieces for time in piece.times)
    assert samples[0][0] < now - 2.9 * DAY and samples[-1][0] > now - 600
    assert all(time - step == before for (before, _), (time, step) in pairwise(samples))
