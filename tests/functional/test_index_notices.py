"""Project statuses and the reasons for yanks are reported, as printable text."""

import json

import pytest
from helpers import NO_GPU

HOSTILE_REASON = "bad\x1b[2J\nerror:\u202e build"


def set_project_status(index, name, status, reason):
    """Serve the page of `name` with a status, in the form that `index` is configured for."""
    create_response = index.create_page_response

    def create_response_with_status(path, request_headers):
        code, headers, body = create_response(path, request_headers)
        if path != f"/simple/{name}/" or code != 200:
            return code, headers, body
        if index.json:
            document = json.loads(body) | {"project-status": {"status": status, "reason": reason}}
            return code, headers, json.dumps(document).encode()
        tags = f'<meta name="pypi:project-status" content="{status}">'
        tags += f'<meta name="pypi:project-status-reason" content="{reason}">'
        return code, headers, tags.encode() + b"<h1>Files</h1>" + body

    index.create_page_response = create_response_with_status


@pytest.fixture(params=["json", "html"])
def _page_form(request, index):
    index.json = request.param == "json"


def plan_install(cli, *requirements):
    return cli("install", *requirements, *NO_GPU, "--dry-run", "--venv", "new", "--json")


@pytest.mark.usefixtures("_page_form")
def test_quarantined_project_is_refused_even_if_its_files_are_listed(index, cli):
    index.add("lib", "1")
    index.add("app", "2", ["lib"])
    set_project_status(index, "lib", "quarantined", HOSTILE_REASON)
    for requirement in ("lib", "app"):
        error = plan_install(cli, requirement).json["error"]
        assert error["cause"] == "quarantined"
        assert 'lib as quarantined ("bad [2J error: build")' in error["message"]
    index.add("app", "1")
    note = plan_install(cli, "app", "--refresh").json["notes"][0]
    assert note.startswith("app 2 is not used: an index has marked lib as quarantined")


@pytest.mark.usefixtures("_page_form")
@pytest.mark.parametrize("status", ["archived", "deprecated", "active"])
def test_other_statuses_are_notes(index, cli, status):
    index.add("lib", "1")
    set_project_status(index, "lib", status, "use other")
    expected = [] if status == "active" else [f'an index has marked lib as {status} ("use other")']
    assert plan_install(cli, "lib").json["notes"] == expected
    assert plan_install(cli, "lib", "--offline").json["notes"] == expected


@pytest.mark.usefixtures("_page_form")
def test_yank_reason_is_in_the_refusal_and_in_the_note(index, cli):
    index.add("lib", "1", yanked=HOSTILE_REASON)
    expected = 'lib 1 is yanked ("bad [2J error: build")'
    assert expected in plan_install(cli, "lib").json["error"]["message"]
    assert plan_install(cli, "lib==1").json["notes"] == [expected]


def test_sync_reports_a_later_yank_and_a_later_quarantine(index, cli, ok):
    entry = index.add("lib", "1")
    ok("lock", "lib", *NO_GPU, "-o", "out.txt")
    arguments = ("sync", "out.txt", *NO_GPU, "--venv", "new", "--dry-run", "--refresh")
    entry["yanked"] = "x" * 1000
    assert ok(*arguments)["notes"] == [f'lib 1 is yanked ("{"x" * 300}...")']
    entry["yanked"] = False
    set_project_status(index, "lib", "quarantined", None)
    assert cli(*arguments, "--json").json["error"]["cause"] == "quarantined"
