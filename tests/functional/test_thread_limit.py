"""A login node limits the number of a user's threads."""

import threading

from helpers import NO_GPU, get_installed_versions


def test_install_needs_no_thread(index, ok, monkeypatch):
    start_thread = threading.Thread.start

    def start_only_server_thread(thread):
        if threading.current_thread() is threading.main_thread():
            raise RuntimeError("can't start new thread")
        start_thread(thread)

    index.add("app", "1")
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", start_only_server_thread)
        ok("install", "app", "--venv", "env", "--no-verify", *NO_GPU)
    assert get_installed_versions() == {"app": "1"}
