"""A release without a wheel for the operating system is not reported as a fault of the CPU."""

import pytest

LINUX_TAG = "py3-none-manylinux_2_17_x86_64"


@pytest.mark.parametrize(
    ("tag", "platform", "expected_cause", "expected_message"),
    [
        (LINUX_TAG, "macos-arm64", "unsupported-platform", "aarch64; it has wheels for linux."),
        (LINUX_TAG, "windows-x86_64", "unsupported-platform", "x86_64; it has wheels for linux."),
        ("py3-none-macosx_11_0_arm64", "macos-x86_64", "unsupported-platform", "macos x86_64."),
        ("py3-none-win_amd64", "linux-x86_64", "unsupported-platform", "has wheels for windows."),
        ("py3-none-musllinux_1_2_x86_64", "linux-x86_64", "unsupported-platform", "linux x86_64."),
        (LINUX_TAG, "linux-aarch64", "cpu-isa", "has no wheel for linux aarch64."),
    ],
)
def test_cause_of_a_missing_wheel(index, cli, tag, platform, expected_cause, expected_message):
    index.add("a", "1", tag=tag)
    error = cli("pick", "a", "--platform", platform, "--json").json["error"]
    assert error["cause"] == expected_cause
    assert error["message"].endswith(expected_message)
