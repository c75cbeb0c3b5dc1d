"""Fixtures that run accelpick as a process, and inject a fault into one of its file operations."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from helpers import CommandResult, require_program

TIMEOUT_SECONDS = 120  # This only bounds the duration of a failing test.
NO_SIGNAL, FULL_DISK = 0, -1  # Faults other than signals.

# This preloaded library acts before call number FAULT_NTH that matches FAULT_PATTERN, in any process
# of a command. It sends FAULT_SIGNAL to the command's process group, blocks on FAULT_PIPE if it is 0,
# and makes the call fail with ENOSPC if it is -1.
FAULT_INJECTOR_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_from_variable(const char *variable, int flags) {
    return syscall(SYS_openat, AT_FDCWD, getenv(variable), flags, 0600);
}

static int inject_fault(const char *verb, const char *path) {
    char call[8192];
    snprintf(call, sizeof call, "%s %s", verb, path);
    if (!getenv("FAULT_PATTERN") || fnmatch(getenv("FAULT_PATTERN"), call, FNM_EXTMATCH)) return 0;
    int counter = open_from_variable("FAULT_COUNTER", O_WRONLY | O_CREAT | O_APPEND);
    int is_due = write(counter, ".", 1) == 1 && lseek(counter, 0, SEEK_CUR) == atoi(getenv("FAULT_NTH"));
    close(counter);
    if (!is_due) return 0;
    int fault = atoi(getenv("FAULT_SIGNAL"));
    if (fault > 0) kill(0, fault);
    if (fault == 0) while (read(open_from_variable("FAULT_PIPE", O_RDONLY), call, 1) > 0) {}
    return fault < 0;
}

#define WRAP(name, verb, path)                                         \
    int wrap_##name(long, long, long, long, long) __asm__(#name);      \
    int wrap_##name(long a, long b, long c, long d, long e) {          \
        if (inject_fault(verb, (const char *)path)) { errno = ENOSPC; return -1; } \
        int (*real)(long, long, long, long, long) = dlsym(RTLD_NEXT, #name); \
        return real(a, b, c, d, e);                                    \
    }
WRAP(open64, b & O_CREAT ? "create" : "read", a)
WRAP(open, b & O_CREAT ? "create" : "read", a)
WRAP(link, "create", b)
WRAP(remove, "delete", a)
WRAP(rmdir, "delete", a)
WRAP(linkat, "create", d)
WRAP(symlink, "create", b)
WRAP(mkdir, "create", a)
WRAP(rename, "replace", b)
WRAP(unlink, "delete", a)
"""


@pytest.fixture(scope="session")
def fault_injector(tmp_path_factory):
    library = tmp_path_factory.mktemp("fault_injector") / "fault_injector.so"
    command = [require_program("cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=FAULT_INJECTOR_SOURCE, text=True, check=True)
    return library


@pytest.fixture
def start_process(tmp_path):
    """Return a function that starts accelpick in a new process group."""
    children = []
    (tmp_path / "tmp").mkdir()

    def start_child(
        *arguments, env=None, file_limit=None, program=(sys.executable, "-m", "accelpick")
    ):
        child = subprocess.Popen(
            [*program, *map(str, arguments)],
            env=os.environ | {"TMPDIR": str(tmp_path / "tmp")} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: _prepare_child(file_limit),
        )
        children.append(child)
        return child

    yield start_child
    for child in children:
        with child:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


def _prepare_child(file_limit):
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits it ignored.
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))


def wait_for_exit(child):
    out, err = child.communicate(timeout=TIMEOUT_SECONDS)
    assert "Traceback" not in err, err
    return CommandResult(child.returncode, out, err)


@pytest.fixture
def start_with_fault(start_process, fault_injector, tmp_path):
    def start_child(signal_number, call_pattern, *arguments, nth=1, **options):
        (tmp_path / "counter").unlink(missing_ok=True)
        settings = {"PATTERN": call_pattern, "NTH": nth, "SIGNAL": int(signal_number)}
        settings |= {"COUNTER": tmp_path / "counter", "PIPE": tmp_path / "pipe"}
        env = {f"FAULT_{key}": str(value) for key, value in settings.items()}
        return start_process(*arguments, env=env | {"LD_PRELOAD": str(fault_injector)}, **options)

    return start_child
