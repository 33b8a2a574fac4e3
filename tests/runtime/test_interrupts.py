"""Ctrl-C inside a library's factorisation."""

import _thread
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from scipy import sparse
from support import close

import retrodict as rd
from retrodict.linalg import superlu

LINE = sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(30, 30))
B = np.cos(np.arange(30))


def stall(monkeypatch, owner, name):
    """The next call meets Ctrl-C. It goes on only when the result is called, which waits for it."""
    original, released, threads = getattr(owner, name), threading.Event(), []

    def stalled(*arguments, **options):
        monkeypatch.setattr(owner, name, original)
        threads.append(threading.current_thread())
        _thread.interrupt_main()
        released.wait(60)
        return original(*arguments, **options)

    def release():
        assert threads[0].is_alive()
        assert threads[0] is not threading.main_thread()
        released.set()
        threads[0].join()

    monkeypatch.setattr(owner, name, stalled)
    return release


def test_ctrl_c_does_not_wait_for_superlu(monkeypatch):
    matrix, release = LINE + 2 * sparse.eye_array(30, k=1), stall(monkeypatch, superlu, "splu")
    with pytest.raises(KeyboardInterrupt):
        rd.linear_solve(matrix, B)
    close(matrix @ rd.linear_solve(matrix, B), B, 1e-10)
    release()


ENDINGS = {
    "uncaught": ("work()", -signal.SIGINT, ""),
    "caught": ("with suppress(KeyboardInterrupt): work()", 0, "finished\n"),
    "command": ("with suppress(typer.Exit), reported(): work()", 130, ""),
}


@pytest.mark.skipif(os.name != "posix", reason="ends by SIGINT")
@pytest.mark.parametrize("name", ENDINGS)
def test_only_a_normal_exit_waits_for_an_abandoned_call(name):
    ending, status, printed = ENDINGS[name]
    script = f"""
import _thread, time, typer
from contextlib import suppress
from retrodict.runtime.interrupts import aside
from retrodict.cli.failures import reported
def call():
    _thread.interrupt_main()
    time.sleep({0.5 if printed else 30})
    print("finished", flush=True)
def work():
    aside([call])
{ending}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, printed), done.stderr
