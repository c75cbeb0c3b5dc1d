"""The bundled wheel index, overlay directories, and the generation of their records."""

import json
from pathlib import Path

import pytest
from compiled import (
    LINUX,
    create_cudnn_files,
    create_elf_library,
    create_fatbin,
    create_offload_bundle,
    create_onnxruntime_files,
    create_torch_files,
)
from helpers import H100, NO_GPU, V100, on_linux_x86

import accelpick
from accelpick.machine.drivers import get_first_toolkit_version
from accelpick.machine.names import list_known_gpus
from accelpick.wheel_index.model import WheelIndex

OVERLAY_FLAGS = ("--wheel-index", "overlay")
B200, RTX5090 = (("--gpu", name, "--driver", "580.95.05") for name in ("b200", "rtx5090"))


def write_overlay_file(name, content):
    path = Path("overlay", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.wheel_index("bundled")
@pytest.mark.slow
def test_bundled_index_is_valid():
    assert accelpick.check_index() == []


@pytest.mark.wheel_index("bundled")
def test_generated_documentation_is_up_to_date(cli):
    page = Path(__file__).parents[3] / "docs" / "gpus.md"
    assert cli("index", "list", "--format", "markdown").out == page.read_text()
    assert cli("index", "list", "--format", "errors").out == page.with_name("errors.md").read_text()


@pytest.mark.wheel_index("bundled")
def test_every_named_gpu_since_turing_has_a_first_toolkit(wheel_index):
    gpus = [gpu for gpu in list_known_gpus(wheel_index=wheel_index) if gpu.vendor == "nvidia"]
    assert all(
        get_first_toolkit_version(gpu, wheel_index=wheel_index)
        for gpu in gpus
        if gpu.capability >= 75
    )


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, project in WheelIndex().projects.items()
        if project.kernel_check or (project.role in ("framework", "tool") and not project.modules)
    ],
)
@pytest.mark.wheel_index("bundled")
def test_kernel_check_compiles_and_validates_its_result(wheel_index, name):
    code = compile(wheel_index.projects[name].kernel_check, name, "exec")
    assert {"expect", "ran_on"} <= set(code.co_names)


def test_index_list_reports_projects_and_builds(ok, cli):
    projects = {row["name"]: row for row in ok("index", "list")["projects"]}
    assert "cupy-cuda12x" in projects["cupy"]["flavours"]
    builds = ok("index", "list", "torch", "--platform", "linux-aarch64")["builds"]
    (row,) = [b for b in builds if b["version"] == "2.11.0" and not b["index"]]
    assert (row["variant"], row["sass"]) == ("cu130", ["80", "90", "100", "110", "120"])
    assert "120f 100+PTX" in cli("index", "list", "cupy").out
    assert cli("index", "list", "nosuch").status == 2


def test_offline_pick_reports_the_date_of_its_data(ok):
    plan = ok("pick", "torch", *H100)
    assert f"data of {plan['as_of']}, " in plan["notes"][-1]


@on_linux_x86
class TestOverlayDirectory:
    @pytest.fixture(autouse=True)
    def _publish_packages(self, index):
        for version, code in (
            ("1", create_fatbin("70 80 90", "90")),
            ("2", create_fatbin("80 90", "90", (9, 0))),
        ):
            index.add(
                "kernels", version, tag=LINUX, files={"kernels/a.so": create_elf_library(code)}
            )

    @pytest.mark.slow
    def test_private_project_is_indexed_by_name_alone(self, ok, cli, index):
        assert ok("index", "build", "kernels", *OVERLAY_FLAGS)["changed"] == ["kernels"]
        assert ok("index", "check", *OVERLAY_FLAGS)["valid"]
        index.requests.clear()
        picks = [ok("pick", "kernels", *m, *OVERLAY_FLAGS)["picks"][0] for m in (V100, H100)]
        assert [(p["version"], p["variant"]) for p in picks] == [("1", "cuda12"), ("2", "cuda13")]
        assert not index.requests
        unindexed_pick = ok("pick", "kernels", *V100)["picks"][0]
        assert (unindexed_pick["version"], unindexed_pick["variant"]) == ("1", None)

    def test_index_build_is_reproducible_and_incremental(self, ok, index):
        build = ("index", "build", "kernels", "--exclude-newer", "2027-01-01")
        ok(*build, *OVERLAY_FLAGS)
        ok(*build, "--wheel-index", "other", "--cache-dir", "empty")
        first = Path("overlay/generated/kernels.json").read_bytes()
        assert first == Path("other/generated/kernels.json").read_bytes()
        index.requests.clear()
        assert ok(*build, *OVERLAY_FLAGS, "--cache-dir", "second")["changed"] == []
        assert index.paths == ["/simple/kernels/"]
        new_entry = index.add(
            "kernels",
            "3",
            tag=LINUX,
            files={"kernels/a.so": create_elf_library(create_offload_bundle("942"))},
        )
        assert ok(*build, *OVERLAY_FLAGS, "--cache-dir", "third")["changed"] == ["kernels"]
        assert {path for path in index.paths if path.endswith(".whl")} == {new_entry["url"]}
        assert (
            ok("pick", "kernels", "--gpu", "mi300x", *OVERLAY_FLAGS)["picks"][0]["backend"]
            == "rocm"
        )

    def test_corrupt_wheel_aborts_the_build_and_preserves_records(self, ok, cli, index):
        ok("index", "build", "kernels", *OVERLAY_FLAGS)
        before = Path("overlay/generated/kernels.json").read_bytes()
        index.add(
            "kernels",
            "3",
            tag=LINUX,
            files={"kernels/a.so": create_elf_library(create_fatbin("80")[:-1])},
        )
        result = cli("index", "build", *OVERLAY_FLAGS, "kernels", "--refresh")
        assert (result.status, "kernels-3" in result.err) == (2, True)
        assert Path("overlay/generated/kernels.json").read_bytes() == before

    @pytest.mark.slow
    def test_wheels_with_local_versions_are_scanned_on_demand(self, ok, index):
        for label, sass in (("cu126", "70 80 90"), ("cu128", "80 90 100")):
            files = {"a.so": create_elf_library(create_fatbin(sass, "100"))}
            index.add(
                "labelled", f"1+{label}", ["old>=1.0.*; extra == 'x'"], tag=LINUX, files=files
            )
        ok("index", "build", "labelled", *OVERLAY_FLAGS)
        assert ok("index", "check", *OVERLAY_FLAGS)["valid"]
        picks = [
            ok("pick", "labelled", *machine, *OVERLAY_FLAGS)["picks"][0] for machine in (V100, B200)
        ]
        assert [pick["version"] for pick in picks] == ["1+cu126", "1+cu128"]

    def test_invalid_requirement_does_not_abort_the_build(self, ok, index):
        index.add("kernels", "0.1", ["numpy>=1.0.*"], tag=LINUX)
        assert ok("index", "build", "kernels", *OVERLAY_FLAGS)["changed"] == ["kernels"]

    def test_changed_records_with_the_same_pins_pass_the_lock_check(self, ok):
        ok("index", "build", "kernels", "--wheel-index", "other")
        ok("lock", "kernels", "-o", "r.txt", *H100, "--wheel-index", "other")
        record = Path("other/generated/kernels.json")
        record.write_text(record.read_text().replace('"80 90"', '"80 89 90"'))
        (lock,) = ok("lock", "-o", "r.txt", "--check")["locks"]
        assert "differs from the wheel index" in lock["changes"][0]

    def test_lock_records_the_overlay_directory(self, ok, cli):
        ok("index", "build", "kernels", *OVERLAY_FLAGS)
        ok("lock", "kernels", "-o", "r.txt", *H100, *OVERLAY_FLAGS)
        ok("lock", "-o", "r.txt", "--check")
        assert ok("lock", "-o", "r.txt", *V100)["locks"][0]["picks"][0]["version"] == "1"
        Path("overlay").rename("moved")
        assert "--wheel-index" in cli("lock", "-o", "r.txt").err

    def test_overlay_is_configured_by_setting_or_api(self, ok, monkeypatch):
        accelpick.build_index("overlay", ["kernels"])
        machine = accelpick.Description(gpus=["v100"], driver="580")
        assert accelpick.pick(["kernels"], machine).picks[0].version == "1"
        accelpick.use_wheel_index(None)
        Path("pyproject.toml").write_text('[tool.accelpick]\nwheel-index = "overlay"')
        Path("sub").mkdir()
        monkeypatch.chdir("sub")
        assert ok("pick", "kernels", *V100)["picks"][0]["version"] == "1"


def test_overlay_amends_a_bundled_family(ok):
    write_overlay_file(
        "families/torch.toml",
        '[[amend]]\nprojects = ["torch"]\nrows = [{ versions = ">2.12.1", lowest = 100 }]',
    )
    assert ok("pick", "torch", *H100, *OVERLAY_FLAGS)["picks"][0]["version"] == "2.12.1"


FAMILY_TEMPLATE = (
    'lead = "x"\n[projects.x]\nrole = "framework"\n[[builds]]\nprojects = ["x"]\nrows = [{ %s }]'
)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("families/x.toml", "lead = ", "cannot read"),
        (
            "families/x.toml",
            FAMILY_TEMPLATE % 'variant = "a", backend = "gpu"',
            "backend cannot be 'gpu'",
        ),
        ("families/x.toml", FAMILY_TEMPLATE % 'variant = "a", sas = "80"', "sas is not a key"),
        ("families/x.toml", FAMILY_TEMPLATE % 'variant = "a", sass = "sm_80"', "sass cannot be"),
        ("families/x.toml", FAMILY_TEMPLATE % 'variant = "a"', "needs a variant and a backend"),
        ("families/x.toml", FAMILY_TEMPLATE % 'versions = "2"', "versions is not valid"),
        (
            "families/x.toml",
            FAMILY_TEMPLATE % 'variant = "a", backend = "cpu", index = "b"',
            "not defined",
        ),
        ("families/x.toml", FAMILY_TEMPLATE % 'env = { A = "$(x)" }', "env.A cannot be"),
        ("families/x.toml", "[projects.x]\nrole = 'framework'", "lead"),
        ("families/x.toml", "", "no projects"),
        ("families/x.toml", 'extends = "pytorch"', "no family of that name"),
        ("generated/torch.json", "{", "cannot read"),
        ("generated/torch.json", "[]", "must be a table"),
        ("generated/torch.json", {"releases": {"new": {"uploaded": ""}}}, "the release new"),
        ("generated/torch.json", {"releases": {"9": {}}}, "no date of upload"),
        ("cuda.toml", '[native]\n"14.0" = "650"', "native.14.0"),
        ("cudas.toml", "", "no such file"),
    ],
)
def test_malformed_overlay_error_names_the_file_and_key(cli, name, content, expected_message):
    write_overlay_file(name, content)
    for command, status in ((("pick", "torch"), 2), (("index", "check"), 1)):
        result = cli(*command, *OVERLAY_FLAGS)
        assert (result.status, expected_message in result.err, name in result.err) == (
            status,
            True,
            True,
        )


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ('requires = ["numpy>99"]', "which no release in the wheel index satisfies"),
        pytest.param('requires = ["nosuch"]', "not in the wheel index", marks=pytest.mark.slow),
        pytest.param('index = "pytorch", sass = ""', "has no targets", marks=pytest.mark.slow),
    ],
)
def test_check_finds_rules_that_the_records_contradict(row, expected_message):
    write_overlay_file(
        "families/torch.toml",
        f'[[amend]]\nprojects = ["torch"]\nrows = [{{ versions = "==2.14.1", {row} }}]',
    )
    assert any(expected_message in error for error in accelpick.check_index("overlay"))


@on_linux_x86
class TestReleasesNewerThanTheIndex:
    @pytest.fixture(autouse=True)
    def _publish_packages(self, index):
        index.add("torch", "2.10.0")

    @pytest.mark.parametrize(
        ("sass", "cuda", "machine", "version"),
        [
            ("80 90 100", "13.4", H100, "2.99.0"),
            ("80 90 100", "13.4", RTX5090, "2.10.0"),
            ("70 80 90", "12.9", V100, "2.99.0"),
            ("80 90 100", "14.0", H100, "2.10.0"),
            ("", None, H100, "2.10.0"),
        ],
    )
    def test_torch_compatibility_is_derived_from_its_binaries(
        self, index, pins, sass, cuda, machine, version
    ):
        index.add("torch", "2.99.0", tag=LINUX, files=create_torch_files(cuda, sass))
        assert pins("torch", *machine, "--pypi-only")["torch"] == version

    def test_pinned_release_is_fetched_and_its_scan_is_cached(self, index, ok):
        path = index.add(
            "torch", "2.99.0", tag=LINUX, files=create_torch_files("13.4", "80 90 100")
        )["url"]
        arguments = ("pick", "torch==2.99.0", *H100, "--pypi-only")
        (pick,) = ok(*arguments)["picks"]
        assert (pick["variant"], pick["evidence"]) == ("cu134", "binary")
        index.requests.clear()
        assert ok(*arguments, "--refresh")["picks"] == [pick]
        assert path not in index.paths

    @pytest.mark.parametrize("is_archive_corrupt", [False, True])
    def test_unreadable_wheel_is_rejected(self, index, ok, is_archive_corrupt):
        files = create_torch_files("13.4", "80 90 100")
        files["torch/lib/libtorch_cuda.so"] = files["torch/lib/libtorch_cuda.so"][:-4]
        path = index.add("torch", "2.99.0", tag=LINUX, files=files)["url"]
        if is_archive_corrupt:
            index.files[path] = index.files[path][:-50] + bytes(50)
        plan = ok("install", "torch", *H100, "--pypi-only", "--dry-run")
        assert plan["picks"][0]["version"] == "2.10.0"
        assert any("cannot be read" in row["message"] for row in plan["rejected"])

    def test_vendor_build_is_listed_and_scanned(self, index, vendor, pins):
        index.add("torch", "2.99.0", tag=LINUX, files=create_torch_files("13.5", "100 110 120"))
        vendor.add(
            "cu132", "torch", "2.99.0+cu132", files=create_torch_files("13.2", "100 110 120")
        )
        vendor.add("cu134", "torch", "2.99.0+cu134", files=create_torch_files("13.4", "80 90 100"))
        assert pins("torch", *H100)["torch"] == "2.99.0+cu134"

    def test_installed_build_compatibility_is_derived_from_its_files(self, index, ok):
        index.add("torch", "2.99.0", tag=LINUX, files=create_torch_files("13.4", "80 90 100"))
        arguments = ("install", "torch", "--pypi-only", "--venv", "env", "--no-verify")
        ok(*arguments, *H100)
        assert ok(*arguments, *H100)["picks"][0]["why"] == "already installed"
        assert ok(*arguments, *V100)["picks"][0]["version"] == "2.10.0"

    def test_jax_compatibility_is_derived_from_its_plugin(self, index, pins):
        for version, sass in (("0.7.2", ""), ("0.99.0", "80 90 100")):
            index.add("jax", version, [f"jax-cuda12-plugin=={version}; extra == 'cuda12'"])
            files = {"jax_cuda12_plugin/_prng.so": create_elf_library(create_fatbin(sass))}
            index.add("jax-cuda12-plugin", version, files=files)
        for name in ("jaxlib", "jax-cuda12-pjrt"):
            index.add(name, "0.7.2")
        assert pins("jax", *H100)["jax-cuda12-plugin"] == "0.99.0"
        assert pins("jax", *V100)["jax-cuda12-plugin"] == "0.7.2"
        index.requests.clear()
        assert pins("jax", *NO_GPU, "--cache-dir", "empty") == {"jax": "0.99.0"}
        assert not any("plugin" in path for path in index.paths)

    def test_onnxruntime_and_cudnn_targets_are_checked_independently(self, index, pins):
        index.add("onnxruntime-gpu", "1.28.0")
        index.add(
            "onnxruntime-gpu", "1.99.0", files=create_onnxruntime_files("13.0", "75 90a 120a")
        )
        index.add("nvidia-cudnn-cu13", "9.20.0.48")
        index.add("nvidia-cudnn-cu13", "9.99", files=create_cudnn_files("100f 110 120f"))
        for name in ("cublas", "cuda-nvrtc", "cuda-runtime", "cufft", "curand"):
            index.add(f"nvidia-{name}", "13.0")
        version_maps = [pins("onnxruntime", *machine) for machine in (H100, B200)]
        assert [(f["onnxruntime-gpu"], f["nvidia-cudnn-cu13"]) for f in version_maps] == [
            ("1.99.0", "9.20.0.48"),
            ("1.28.0", "9.99"),
        ]


@pytest.mark.pypi
@pytest.mark.parametrize("project", ["torch", "onnxruntime"])
@pytest.mark.slow
def test_real_plans_are_unchanged_without_the_newest_records(ok, wheel_index, project):
    for name in ("torch", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13", "onnxruntime-gpu"):
        write_overlay_file(
            f"generated/{name}.json",
            {"releases": {str(max(wheel_index.get_release_records(name))): None}},
        )
    common_flags = (
        "--exclude-newer",
        wheel_index.get_release_records("torch").date,
        "--python-version",
        "3.12",
        "--pypi-only",
    )
    for machine in (V100, B200, RTX5090):
        arguments = (
            "install",
            project,
            "--dry-run",
            "--platform",
            "linux-x86_64",
            *machine,
            *common_flags,
        )
        with_records, without_records = ok(*arguments), ok(*arguments, *OVERLAY_FLAGS)
        for key in ("packages", "requirements", "picks"):
            assert with_records[key] == without_records[key]
