"""A lock scans a wheel while the search continues."""

import threading

from compiled import LINUX, create_fatbin, create_linked_library
from helpers import H100, on_linux_x86

from accelpick import limits
from accelpick.index import wheel_scans
from accelpick.resolution import stable_solution

pytestmark = on_linux_x86


def test_scan_starts_before_the_search_ends_and_runs_once(index, ok, monkeypatch):
    files = {"kernel/_C.so": create_linked_library(create_fatbin("80 90", "90", isa=(8, 4)))}
    index.add("kernel", "1.0", (), LINUX, files, sidecar=True)
    scanned_names = []
    scan_started = threading.Event()
    scan_package, scan_solution = wheel_scans.scan_package, stable_solution.scan_solution

    def record_scan(members, name, *arguments):
        scanned_names.append(name)
        scan_started.set()
        return scan_package(members, name, *arguments)

    def wait_for_scan(finder, solution):
        assert scan_started.wait(timeout=30)
        return scan_solution(finder, solution)

    monkeypatch.setattr(wheel_scans, "scan_package", record_scan)
    monkeypatch.setattr(stable_solution, "scan_solution", wait_for_scan)
    ok("lock", "kernel", *H100, "--pypi-only", "-o", "lock.txt")
    assert scanned_names == ["kernel"]


def test_scan_starts_before_its_wheel_is_pinned(index, ok, monkeypatch):
    files = {"kernel/_C.so": create_linked_library(create_fatbin("80 90", "90", isa=(8, 4)))}
    index.add("kernel", "1.0", (), LINUX, files, sidecar=True)
    index.add("slow", "1.0")
    scan_started = threading.Event()
    scan_package = wheel_scans.scan_package
    wait_results = []

    def record_scan(*arguments):
        scan_started.set()
        return scan_package(*arguments)

    def send_after_scan(handler, *response):
        wait_results.append(scan_started.wait(timeout=20))
        handler.send_full_response(*response)

    monkeypatch.setattr(wheel_scans, "scan_package", record_scan)
    index.faults["/simple/slow/"] = iter([send_after_scan])
    ok("lock", "slow", "kernel", *H100, "--pypi-only", "-o", "lock.txt")
    assert wait_results == [True]


def test_finished_prefetch_counts_against_the_scan_limits(index, ok, monkeypatch):
    files = {"kernel/_C.so": create_linked_library(create_fatbin("80 90", "90", isa=(8, 4)))}
    index.add("kernel", "1.0", (), LINUX, files, sidecar=True)
    index.add("slow", "1.0")
    scan_finished = threading.Event()
    write_entry = wheel_scans.WheelScanCache._write_entry
    wait_results = []

    def write_and_notify(*arguments):
        entry = write_entry(*arguments)
        scan_finished.set()
        return entry

    def send_after_scan(handler, *response):
        wait_results.append(scan_finished.wait(timeout=20))
        handler.send_full_response(*response)

    monkeypatch.setattr(wheel_scans.WheelScanCache, "_write_entry", write_and_notify)
    monkeypatch.setattr(limits, "MAX_SCANNED_RELEASES", 0)
    index.faults["/simple/slow/"] = iter([send_after_scan])
    result = ok("install", "slow", "kernel", *H100, "--pypi-only", "--venv", "env", "--dry-run")
    assert wait_results == [True]
    compatibility = {package["name"]: package["compatibility"] for package in result["packages"]}
    assert compatibility["kernel"] == "unchecked"
