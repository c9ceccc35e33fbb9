import os
from concurrent.futures import ThreadPoolExecutor

from tieline_wire.service.scheduling import use_batch_scheduling


def test_new_threads_inherit_batch_scheduling_and_the_policy_is_restored():
    before = os.sched_getscheduler(0)
    with use_batch_scheduling(), ThreadPoolExecutor(1) as thread:
        inherited = thread.submit(os.sched_getscheduler, 0).result()
    assert inherited == (os.SCHED_BATCH if before == os.SCHED_OTHER else before)
    assert os.sched_getscheduler(0) == before
