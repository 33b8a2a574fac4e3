import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest

import retrodict as rd
from retrodict.runtime.parallel import _blas, checkpoint, in_order, serial_blas, thread_count


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("RETRODICT_THREADS", "2")


def test_results_come_in_the_order_of_the_items():
    second_done = threading.Event()

    def task(i):
        assert second_done.wait(30) if i == 0 else second_done.set() is None
        return i * i

    assert list(in_order(task, range(5))) == [0, 1, 4, 9, 16]


def test_tasks_inside_tasks_stay_on_their_thread():
    def outer(i):
        return thread_count(), sum(in_order(lambda j: i * j, range(4)))

    assert list(in_order(outer, range(3))) == [(1, 0), (1, 6), (1, 12)]
    assert thread_count() == 2


def test_a_failure_ends_the_other_tasks():
    began, ended = threading.Event(), threading.Event()

    def task(i):
        if i == 0:
            began.wait(30)
            raise ValueError("first")
        began.set()
        try:
            for _ in range(60_000):
                checkpoint()
                time.sleep(0.001)
        finally:
            ended.set()

    with pytest.raises(ValueError, match="first"):
        list(in_order(task, range(2)))
    assert ended.wait(30)


def test_an_abandoned_task_ends_in_mid_solve():
    began, ended = threading.Event(), threading.Event()

    def task(i):
        if i == 0:
            began.wait(30)
            raise ValueError("first")
        began.set()
        try:
            rd.solve_ivp(lambda t, y: [y[1], -y[0]], (0, 1e8), [1, 0], t_eval=[], max_steps=10**15)
        except CancelledError:
            ended.set()

    with pytest.raises(ValueError, match="first"):
        list(in_order(task, range(2)))
    assert ended.wait(120)


def test_a_client_must_be_one():
    with pytest.raises(rd.DataError, match=r"dask\.distributed\.Client"):
        list(in_order(abs, [1], client="cluster"))


def test_any_thread_can_hold_blas_to_one_thread():
    def most():
        with serial_blas():
            return max((library["num_threads"] for library in _blas().info()), default=1)

    with ThreadPoolExecutor(1) as other:
        assert [most(), other.submit(most).result(), most()] == [1, 1, 1]
