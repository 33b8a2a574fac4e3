"""The cache and signals, as whole processes meet them."""

import math
import os
import shutil
import signal
import subprocess
import sys

import pytest

import retrodict as rd
from retrodict.kernels import cache

GRADIENT = """
import sys, threading, retrodict as rd
def loss(k):
    return rd.solve_ivp(lambda t, y: -k * y**3, (0, 1), [1], t_eval=[1]).y[0, 0]
results, gradient, gate = [], rd.jit(rd.grad(loss)), threading.Barrier(4)
def work():
    gate.wait()
    results.append([gradient(1.5) for _ in range(50)][-1])
threads = [threading.Thread(target=work) for _ in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()
print(*map(float, results), "numba" in sys.modules)
"""


def start(script, folder):
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, "RETRODICT_CACHE": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate(timeout=300)
    *gradients, used_numba = out.split()
    assert len(gradients) == 4, err
    assert len(set(gradients)) == 1
    assert math.isclose(float(gradients[0]), -1 / 8, rel_tol=1e-7)
    return gradients[0], used_numba == "True", err


@pytest.mark.slow
def test_cache_shared_by_processes_then_corrupted(tmp_path):
    racing = [finish(process) for process in [start(GRADIENT, tmp_path) for _ in range(2)]]
    expected = racing[0][0]
    assert racing[1][0] == expected
    assert any("once per install" in err for _, _, err in racing)
    assert finish(start(GRADIENT, tmp_path)) == (expected, False, "")

    loop, *kernels = sorted(tmp_path.glob("*.o"), key=lambda path: -path.stat().st_size)
    shutil.copy(loop, kernels[0])
    kernels[1].write_bytes(b"")
    for path in (loop, *kernels[2:]):
        path.write_bytes(path.read_bytes()[:-40] + bytes(40))
    assert finish(start(GRADIENT, tmp_path))[0] == expected


def test_a_cache_that_cannot_be_written_still_gives_results(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RETRODICT_CACHE", str(tmp_path / "file" / "cache"))
    assert cache.cached("key", lambda: b"code") == b"code"
    end = rd.solve_ivp(lambda t, y: y * math.cosh(t) ** -2, (0, 1), [1]).y[0, -1]
    assert math.isclose(end, math.exp(math.tanh(1)), rel_tol=1e-7)


def test_the_cache_is_bounded_and_keeps_what_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("RETRODICT_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 100_000)
    (tmp_path / "mine.o").write_bytes(bytes(200_000))
    for number in range(60):
        assert cache.cached("used", lambda n=number: b"%d" % n) == b"0"
        cache.cached(str(number), lambda: bytes(10_000))
        for path in tmp_path.iterdir():  # A file system's clock may be coarse.
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
    assert 290_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 300_000


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("call", ["end(1.0, 1e9)", "jitted(1.0, 1e9)", "foreign(1e9)"])
def test_ctrl_c_stops_a_native_loop(call):
    script = f"""
import os, signal, threading, retrodict as rd
def end(k, t):
    return rd.solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, t), [1, 0], "RK4", [t], dt=0.1).y[0, 0]
def foreign(t):
    rd.solve_ivp(rd.opaque(lambda t, y: 0 * y), (0, t), [1], "RK4", [t], dt=0.1)
jitted = rd.jit(rd.grad(end))
jitted(1.0, 1.0), jitted(1.0, 1.0), foreign(1.0)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
{call}
"""
    process = start(script, cache.folder())
    _, err = process.communicate(timeout=120)
    assert process.returncode == -signal.SIGINT
    assert err.endswith("KeyboardInterrupt\n")


SOLVES = """
import numpy as np, retrodict as rd
def swing(k):
    return rd.solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, 1), [1, 0], t_eval=[1]).y[0, 0]
def drop(young, frames=2):
    body = rd.Solid(rd.Mesh.box(0.1, 7), young, 0.3, 1000, velocity=(0, -1, 0))
    floor = rd.Plane((0, -0.002, 0), (0, 1, 0))
    return rd.simulate(body, dt=0.01, frames=frames, obstacles=floor).x[-1].sum()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_threads_and_forked_processes_get_the_same_results():
    script = f"""{SOLVES}
import multiprocessing, os
from concurrent.futures import ThreadPoolExecutor
def both(scale):
    return rd.grad(swing)(scale), rd.grad(drop)(scale * 1e4)
os.environ["RETRODICT_THREADS"] = "2"
expected = [both(1.0), both(2.0)]
with ThreadPoolExecutor(2) as threads:
    assert list(threads.map(both, [1.0, 2.0])) == expected
os.environ["RETRODICT_THREADS"] = "3"
with multiprocessing.get_context("fork").Pool(2) as children:
    assert children.map(both, [1.0, 2.0]) == expected
"""
    process = start(script, cache.folder())
    _, err = process.communicate(timeout=300)
    assert process.returncode == 0, err


def test_solves_leak_nothing():
    script = f"""{SOLVES}
import gc, psutil
def size(solves):
    for i in range(solves):
        rd.grad(swing, mode=("forward", "adjoint")[i % 2])(1.0 + i / solves)
    gc.collect()
    return psutil.Process().memory_info().rss
print(-size(200) + size(2000))
"""
    out, err = start(script, cache.folder()).communicate(timeout=300)
    assert int(out) < 1_000_000, err
