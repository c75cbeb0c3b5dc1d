"""The lock also works where file locks are missing, or are local to each host."""

import errno
import os
import threading
import time

import pytest

from accelpick.environment import environment_lock
from accelpick.environment.environment_lock import lock_environment
from accelpick.prefixes import LOCK_OWNER_FILE


def test_holder_excludes_others_without_file_locks(tmp_path, monkeypatch):
    def refuse_lock(descriptor):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(environment_lock, "_acquire_file_lock", refuse_lock)
    has_entered = threading.Event()

    def enter_lock():
        with lock_environment(tmp_path):
            has_entered.set()

    thread = threading.Thread(target=enter_lock)
    with lock_environment(tmp_path):
        thread.start()
        assert not has_entered.wait(0.3)
    thread.join()
    assert has_entered.is_set()


def test_holder_renews_its_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(environment_lock, "HEARTBEAT_INTERVAL_SECONDS", 0.01)
    with lock_environment(tmp_path):
        os.utime(tmp_path / LOCK_OWNER_FILE, (0, 0), follow_symlinks=False)
        deadline = time.monotonic() + 60
        while (tmp_path / LOCK_OWNER_FILE).lstat().st_mtime == 0:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize("is_other_host", [True, False])
def test_only_a_dead_owner_on_another_host_is_waited_for(
    tmp_path, monkeypatch, caplog, is_other_host
):
    monkeypatch.setattr(environment_lock, "OWNER_TIMEOUT_SECONDS", 0.2)
    directory = tmp_path / "env"
    directory.mkdir()
    (directory / LOCK_OWNER_FILE).symlink_to("other-node" if is_other_host else os.uname().nodename)
    with caplog.at_level("INFO", "accelpick"), lock_environment(directory):
        assert ("Waiting" in caplog.text) == is_other_host
    assert os.listdir(directory) == []
