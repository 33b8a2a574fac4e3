"""Replacing a file keeps who may read it."""

import os
import stat

import numpy as np
import pytest

import retrodict as rd
from retrodict.runtime.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def _usual_mask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o664, 0o400])
@pytest.mark.parametrize("name", ["file", "link"])
def test_a_file_keeps_its_mode_and_is_private_meanwhile(permissions, name, tmp_path):
    (path := tmp_path / "file").write_text("old")
    path.chmod(permissions)
    os.utime(path, (0, 0))
    (tmp_path / "link").symlink_to(path)
    with replacing(tmp_path / name) as temporary:
        temporary.write_text("new")
        assert mode(temporary) == 0o600
    assert (path.read_text(), mode(path)) == ("new", permissions)
    assert path.stat().st_mtime > 0
    assert (tmp_path / "link").is_symlink()


def test_a_new_file_follows_the_mask(tmp_path):
    with replacing(tmp_path / "file") as temporary:
        temporary.write_text("new")
    assert mode(tmp_path / "file") == 0o644


@pytest.mark.parametrize("allowed", [True, False])
def test_the_rights_of_a_group_stay_with_that_group(allowed, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    (path := tmp_path / "file").touch(0o640)
    try:
        os.chown(path, -1, group := os.getgid() + 1)
    except OSError:
        pytest.skip("needs a second group")
    if not allowed:
        monkeypatch.setattr(os, "chown", refuse)
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.stat().st_gid == group, mode(path)) == (allowed, 0o640 if allowed else 0o600)


def test_results_and_checkpoints_stay_private(tmp_path):
    result = rd.fit(lambda t, k=0.5: k * t, {"t": [1, 2, 3], "y": [2, 4, 6.1]})
    steps = iter([1, 2])
    writers = {
        "fit.json": result.save,
        "fit.svg": result.plot,
        "run.npz": lambda path: rd.minimize(
            np.cos, 1.0, method="GD", steps=next(steps), checkpoint=path
        ),
    }
    for name, write in writers.items():
        write(path := tmp_path / name)
        path.chmod(0o600)
        before = path.stat().st_ino
        write(path)
        assert (mode(path), path.stat().st_ino != before) == (0o600, True)
