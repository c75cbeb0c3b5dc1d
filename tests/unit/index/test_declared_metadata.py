"""The metadata that a source tree declares is read without running its build backend."""

import pytest

from accelpick.index.declared_metadata import read_declared_metadata, read_literal_metadata


def test_requires_txt_supplies_the_requirements_that_pkg_info_lacks(tmp_path):
    (tmp_path / "PKG-INFO").write_text("Metadata-Version: 1.1\nName: My_App\nVersion: 2\n")
    for name, text in {
        "other": "wrong\n",
        "src/My_App": 'a>=1\n\n[:os_name == "nt"]\nb\n\n[Dev_Tools]\nc\n[x:os_name == "a"]\nd\n',
    }.items():
        (tmp_path / f"{name}.egg-info").mkdir(parents=True)
        (tmp_path / f"{name}.egg-info/requires.txt").write_text(text)
    metadata = read_declared_metadata(tmp_path)
    assert metadata.extras == ["dev-tools", "x"]
    assert metadata.requires == [
        "a>=1",
        'b ; (os_name == "nt")',
        'c ; extra == "dev-tools"',
        'd ; (os_name == "a") and extra == "x"',
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("name='A_b', ext_modules=[f()]", ("a-b", "0.0.0", [])),
        (
            "name='a', version='1', install_requires=['b'], extras_require={'x': ['c']}",
            ("a", "1", ["b", 'c ; extra == "x"']),
        ),
        ("name='a', install_requires=read()", None),
        ("name='a', install_requires='b'", None),
        ("name='a', use_scm_version=True", None),
        ("name='a', **options", None),
        ("name=", None),
    ],
)
def test_setup_call_is_used_only_if_its_metadata_is_literal(tmp_path, arguments, expected):
    (tmp_path / "setup.py").write_text(f"import torch\nsetup({arguments})\n")
    metadata = read_literal_metadata(tmp_path)
    assert (metadata and metadata[:3]) == expected
    (tmp_path / "setup.cfg").write_text("[options]\ninstall_requires = other\n")
    assert read_literal_metadata(tmp_path) is None
