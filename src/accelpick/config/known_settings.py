"""Every setting of `pip install` 26.3 and `uv pip install` 0.14, with what accelpick does about it.

tests/unit/config/test_known_settings.py fails if an installer has a setting that is not here.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class Treatment(Enum):
    """What accelpick does about a setting that has a value other than its default."""

    APPLIED = auto()
    # It is applied, and is named if a request has no solution.
    RESTRICTION = auto()
    REFUSED = auto()
    # It is refused by the commands that change an environment, and cannot affect the others.
    REFUSED_ON_INSTALL = auto()
    # It cannot change which packages are installed, or where.
    NO_EFFECT = auto()


class Classification(NamedTuple):
    """The `treatment` of a setting. For a refusal, `reason` is the alternative to suggest."""

    treatment: Treatment
    reason: str
    refused_values: tuple[str, ...] = ()  # If there are any, every other value has no effect.


type SettingTable = Mapping[str, Classification]


def _classify_keys(
    treatment: Treatment, reason: str, keys: str, *values: str
) -> dict[str, Classification]:
    return dict.fromkeys(keys.split(), Classification(treatment, reason, values))


_APPLIED = Treatment.APPLIED
_RESTRICTION = Treatment.RESTRICTION
_REFUSED = Treatment.REFUSED
_REFUSED_ON_INSTALL = Treatment.REFUSED_ON_INSTALL
_NO_EFFECT = Treatment.NO_EFFECT

_USE_VENV = "install into an environment with --venv DIR"
_OUTPUT = "it changes only the installer's messages"
_CACHE = "it concerns the installer's cache"
_TRANSPORT = "it changes only how a file is transferred"
_FILE_LAYOUT = "it changes only how the files of a package are written"
_OTHER_COMMAND = "`uv pip install` does not read it"
_INTERPRETERS = "it selects an interpreter to download or to create an environment with"
_ALWAYS_CHECKED = "it disables or adds a check that accelpick always makes"

# The second names of pip's options.
PIP_ALIASES = {
    "pypi-url": "index-url",
    "default-timeout": "timeout",
    "no-dependencies": "no-deps",
    "only-dependencies": "only-deps",
    "require-venv": "require-virtualenv",
    "source": "src",
    "source-dir": "src",
    "source-directory": "src",
    "log-file": "log",
    "local-log": "log",
}

# By the key in pip.conf, of which the PIP_* variable is the upper-case form.
PIP_SETTINGS: SettingTable = {
    **_classify_keys(_APPLIED, "indexes", "index-url extra-index-url find-links"),
    **_classify_keys(
        _APPLIED,
        "the network",
        "cert client-cert keyring-provider no-proxy-env proxy timeout trusted-host",
    ),
    **_classify_keys(
        _RESTRICTION,
        "candidates",
        "constraint no-binary no-index only-binary only-final uploaded-prior-to",
    ),
    **_classify_keys(_APPLIED, "resolution", "all-releases no-deps pre prefer-binary"),
    **_classify_keys(
        _APPLIED, "installed packages", "force-reinstall ignore-installed upgrade upgrade-strategy"
    ),
    **_classify_keys(
        _APPLIED,
        "installation",
        "break-system-packages no-require-hashes python require-hashes require-virtualenv",
    ),
    **_classify_keys(_RESTRICTION, "source builds", "build-constraint"),
    **_classify_keys(
        _APPLIED, "source builds", "check-build-dependencies config-settings no-build-isolation"
    ),
    **_classify_keys(
        _REFUSED,
        "give the requirements on the command line",
        "editable group only-deps requirement requirements-from-script",
    ),
    **_classify_keys(_REFUSED, "use a Python that the packages support", "ignore-requires-python"),
    **_classify_keys(_REFUSED, "use pip's current resolver", "use-deprecated", "legacy-resolver"),
    **_classify_keys(_REFUSED_ON_INSTALL, _USE_VENV, "prefix root target user"),
    **_classify_keys(
        _REFUSED_ON_INSTALL,
        "plan for another machine with `accelpick lock --platform --python-version`",
        "abi implementation platform python-version",
    ),
    **_classify_keys(_REFUSED_ON_INSTALL, "see the plan with `accelpick pick`", "dry-run"),
    **_classify_keys(
        _NO_EFFECT,
        _OUTPUT,
        """debug disable-pip-version-check help log no-color no-input no-python-version-warning
        no-warn-conflicts no-warn-script-location progress-bar quiet report root-user-action
        verbose""",
    ),
    **_classify_keys(_NO_EFFECT, _CACHE, "cache-dir no-cache-dir no-clean refresh-package"),
    **_classify_keys(_NO_EFFECT, _TRANSPORT, "resume-retries retries"),
    **_classify_keys(_NO_EFFECT, _FILE_LAYOUT, "compile no-compile"),
    **_classify_keys(_NO_EFFECT, "only a local directory can be editable", "exists-action src"),
    **_classify_keys(_NO_EFFECT, "nothing is installed into the user's site-packages", "no-user"),
    **_classify_keys(_NO_EFFECT, "pip reads it only on its command line", "isolated"),
    **_classify_keys(
        _NO_EFFECT, "it selects among implementations with one result", "use-feature use-pep517"
    ),
}

# The keys that are valid both at the top level of uv's configuration and in its `pip` table.
_UV_SHARED_SETTINGS: SettingTable = {
    **_classify_keys(_APPLIED, "indexes", "extra-index-url find-links index-strategy index-url"),
    **_classify_keys(_APPLIED, "the network", "keyring-provider"),
    **_classify_keys(
        _RESTRICTION,
        "candidates",
        """dependency-metadata exclude-newer exclude-newer-package no-binary no-build no-index
        prerelease torch-backend upgrade-package""",
    ),
    **_classify_keys(_APPLIED, "resolution", "no-sources no-sources-package resolution"),
    **_classify_keys(_APPLIED, "installed packages", "reinstall reinstall-package upgrade"),
    **_classify_keys(
        _APPLIED,
        "source builds",
        """config-settings config-settings-package extra-build-dependencies extra-build-variables
        no-build-isolation no-build-isolation-package require-build-hashes""",
    ),
    **_classify_keys(_NO_EFFECT, _FILE_LAYOUT, "compile-bytecode link-mode"),
    **_classify_keys(_NO_EFFECT, "it concerns a resolution for all platforms", "fork-strategy"),
}

# The top level of uv.toml and of [tool.uv].
UV_SETTINGS: SettingTable = {
    **_UV_SHARED_SETTINGS,
    **_classify_keys(_APPLIED, "indexes", "index sources workspace"),
    **_classify_keys(_APPLIED, "a table of settings", "pip"),
    **_classify_keys(
        _APPLIED, "the network", "allow-insecure-host http-proxy https-proxy no-proxy"
    ),
    **_classify_keys(
        _RESTRICTION,
        "candidates",
        """constraint-dependencies no-binary-package no-build-package offline
        override-dependencies prerelease-package""",
    ),
    **_classify_keys(_APPLIED, "resolution", "exclude-dependencies"),
    **_classify_keys(_APPLIED, "installation", "required-version"),
    **_classify_keys(_RESTRICTION, "source builds", "build-constraint-dependencies"),
    **_classify_keys(_REFUSED, "name the proxy as the default index", "proxy-index"),
    **_classify_keys(
        _REFUSED, "let accelpick select the builds", "preview-features", "wheel-variants"
    ),
    **_classify_keys(_NO_EFFECT, "each preview feature has a setting of its own", "preview"),
    **_classify_keys(_NO_EFFECT, _CACHE, "cache-dir cache-keys no-cache"),
    **_classify_keys(
        _NO_EFFECT,
        _TRANSPORT,
        "concurrent-builds concurrent-downloads concurrent-installs system-certs tls-ca-store",
    ),
    **_classify_keys(
        _NO_EFFECT,
        _INTERPRETERS,
        """graalpy-install-mirror pyodide-install-mirror pypy-install-mirror python-downloads
        python-downloads-json-url python-install-mirror python-preference""",
    ),
    **_classify_keys(
        _NO_EFFECT,
        _OTHER_COMMAND,
        """add-bounds attestations audit build-backend check-url conflicts default-groups
        dependency-groups dev-dependencies environments managed minimum-libc-version package
        publish-url required-environments trusted-publishing""",
    ),
}

# The `pip` table.
UV_PIP_SETTINGS: SettingTable = {
    **_UV_SHARED_SETTINGS,
    **_classify_keys(_RESTRICTION, "candidates", "only-binary"),
    **_classify_keys(_APPLIED, "resolution", "all-extras extra no-deps"),
    **_classify_keys(
        _APPLIED,
        "installation",
        "break-system-packages python python-version require-hashes system",
    ),
    **_classify_keys(_REFUSED, "select them with --group and --extra", "group no-extra"),
    **_classify_keys(_REFUSED_ON_INSTALL, _USE_VENV, "prefix target"),
    **_classify_keys(
        _REFUSED_ON_INSTALL,
        "plan for another machine with `accelpick lock --platform`",
        "python-platform",
    ),
    **_classify_keys(_NO_EFFECT, _OUTPUT, "strict"),
    **_classify_keys(_NO_EFFECT, _ALWAYS_CHECKED, "verify-hashes"),
    **_classify_keys(
        _NO_EFFECT,
        _OTHER_COMMAND,
        """allow-empty-requirements annotation-style custom-compile-command emit-build-options
        emit-find-links emit-index-annotation emit-index-url emit-marker-expression
        generate-hashes no-annotate no-emit-package no-header no-strip-extras no-strip-markers
        output-file universal""",
    ),
}

# One table of `index`.
UV_INDEX_SETTINGS: SettingTable = {
    **_classify_keys(_APPLIED, "indexes", "authenticate default explicit format name url"),
    **_classify_keys(_APPLIED, "candidates", "exclude-newer exclude-newer-package"),
    **_classify_keys(_NO_EFFECT, _CACHE, "cache-control"),
    **_classify_keys(_NO_EFFECT, _ALWAYS_CHECKED, "ignore-error-codes ignore-file-sizes"),
    **_classify_keys(_NO_EFFECT, _OTHER_COMMAND, "artifact-base-url hash-algorithm publish-url"),
}

# The variables that stand for a key of `UV_SETTINGS` or `UV_PIP_SETTINGS`. Of two for one key,
# the first takes precedence.
UV_KEYS_BY_VARIABLE = {
    "UV_BREAK_SYSTEM_PACKAGES": "break-system-packages",
    "UV_EXCLUDE_NEWER": "exclude-newer",
    "UV_EXTRA_INDEX_URL": "extra-index-url",
    "UV_FIND_LINKS": "find-links",
    "UV_INDEX_STRATEGY": "index-strategy",
    "UV_INDEX_URL": "index-url",
    "UV_INSECURE_HOST": "allow-insecure-host",
    "UV_KEYRING_PROVIDER": "keyring-provider",
    "UV_NO_BINARY": "no-binary",
    "UV_NO_BINARY_PACKAGE": "no-binary-package",
    "UV_NO_BUILD": "no-build",
    "UV_NO_BUILD_ISOLATION": "no-build-isolation",
    "UV_NO_BUILD_PACKAGE": "no-build-package",
    "UV_NO_SOURCES": "no-sources",
    "UV_NO_SOURCES_PACKAGE": "no-sources-package",
    "UV_OFFLINE": "offline",
    "UV_PIP_SYSTEM_PYTHON": "system",
    "UV_SYSTEM_PYTHON": "system",
    "UV_PRERELEASE": "prerelease",
    "UV_PREVIEW_FEATURES": "preview-features",
    "UV_PROXY_INDEX": "proxy-index",
    "UV_PYTHON": "python",
    "UV_REQUIRE_BUILD_HASHES": "require-build-hashes",
    "UV_REQUIRE_HASHES": "require-hashes",
    "UV_RESOLUTION": "resolution",
    "UV_TORCH_BACKEND": "torch-backend",
}

# The other variables. Each is its own key.
UV_VARIABLES: SettingTable = {
    **_classify_keys(_APPLIED, "indexes", "UV_DEFAULT_INDEX UV_INDEX"),
    **_classify_keys(
        _NO_EFFECT, "it changes only the URLs in uv.lock", "UV_DEFAULT_INDEX_IS_PROXY"
    ),
    **_classify_keys(_APPLIED, "the network", "UV_HTTP_TIMEOUT UV_REQUEST_TIMEOUT"),
    **_classify_keys(
        _APPLIED, "configuration files", "UV_CONFIG_FILE UV_NO_CONFIG UV_NO_SYSTEM_CONFIG"
    ),
    **_classify_keys(_RESTRICTION, "candidates", "UV_BUILD_CONSTRAINT UV_CONSTRAINT UV_OVERRIDE"),
    **_classify_keys(_APPLIED, "resolution", "UV_EXCLUDE UV_NO_EDITABLE"),
    **_classify_keys(
        _REFUSED,
        "describe the machine with --driver and --gpu",
        "UV_AMD_GPU_ARCHITECTURE UV_CUDA_DRIVER_VERSION UV_VARIANTS_TARGET",
    ),
    **_classify_keys(
        _REFUSED, "run accelpick in that directory", "UV_WORKING_DIR UV_WORKING_DIRECTORY"
    ),
    **_classify_keys(_APPLIED, "configuration files", "UV_PROJECT"),
    **_classify_keys(_APPLIED, "it is refused for a requirement from git", "UV_GIT_LFS"),
    **_classify_keys(
        _NO_EFFECT,
        _OUTPUT,
        """UV_HIDE_BUILD_OUTPUT UV_LOG_CONTEXT UV_NO_PROGRESS UV_NO_WRAP UV_SHOW_RESOLUTION""",
    ),
    **_classify_keys(_NO_EFFECT, _CACHE, "UV_CACHE_DIR UV_LOCK_TIMEOUT UV_NO_CACHE"),
    **_classify_keys(
        _NO_EFFECT,
        _TRANSPORT,
        """UV_CONCURRENT_BUILDS UV_CONCURRENT_CACHE_READS UV_CONCURRENT_DOWNLOADS
        UV_CONCURRENT_INSTALLS UV_GITHUB_FAST_PATH_URL UV_HTTP_CONNECT_TIMEOUT UV_HTTP_RETRIES
        UV_NO_GITHUB_FAST_PATH UV_REQUIRE_METADATA_RANGE_REQUESTS UV_STACK_SIZE UV_SYSTEM_CERTS
        UV_TLS_CA_STORE""",
    ),
    **_classify_keys(
        _NO_EFFECT,
        "it supplies credentials, and an index that denies a request stops the command",
        """UV_API_KEY UV_AUTH_TOKEN UV_AZURE_ENDPOINT_URL UV_CREDENTIALS_DIR UV_GCS_ENDPOINT_URL
        UV_GITHUB_TOKEN UV_NO_HF_TOKEN UV_S3_ENDPOINT_URL""",
    ),
    **_classify_keys(
        _NO_EFFECT,
        _FILE_LAYOUT,
        "UV_COMPILE_BYTECODE UV_COMPILE_BYTECODE_TIMEOUT UV_LINK_MODE UV_NO_INSTALLER_METADATA",
    ),
    **_classify_keys(
        _NO_EFFECT,
        _ALWAYS_CHECKED,
        "UV_INSECURE_NO_ZIP_VALIDATION UV_NO_VERIFY_HASHES UV_SKIP_WHEEL_FILENAME_CHECK",
    ),
    **_classify_keys(_NO_EFFECT, "each preview feature has a setting of its own", "UV_PREVIEW"),
    **_classify_keys(_NO_EFFECT, "it concerns a resolution for all platforms", "UV_FORK_STRATEGY"),
    **_classify_keys(
        _NO_EFFECT,
        _INTERPRETERS,
        """UV_ASTRAL_MIRROR_URL UV_GRAALPY_INSTALL_MIRROR UV_LIBC UV_MANAGED_PYTHON
        UV_NO_MANAGED_PYTHON UV_PYODIDE_INSTALL_MIRROR UV_PYPY_INSTALL_MIRROR UV_PYTHON_ARCH
        UV_PYTHON_BIN_DIR UV_PYTHON_CACHE_DIR UV_PYTHON_CPYTHON_BUILD UV_PYTHON_DOWNLOADS
        UV_PYTHON_DOWNLOADS_JSON_URL UV_PYTHON_GRAALPY_BUILD UV_PYTHON_INSTALL_BIN
        UV_PYTHON_INSTALL_DIR UV_PYTHON_INSTALL_MIRROR UV_PYTHON_INSTALL_REGISTRY
        UV_PYTHON_NO_REGISTRY UV_PYTHON_PREFERENCE UV_PYTHON_PYODIDE_BUILD UV_PYTHON_PYPY_BUILD
        UV_PYTHON_SEARCH_PATH""",
    ),
    **_classify_keys(
        _NO_EFFECT,
        _OTHER_COMMAND,
        """UV_CUSTOM_COMPILE_COMMAND UV_DEV UV_DOWNLOAD_URL UV_ENV_FILE UV_FROZEN UV_INIT_BARE
        UV_INIT_BUILD_BACKEND UV_INSTALLER_GHE_BASE_URL UV_INSTALLER_GITHUB_BASE_URL
        UV_INSTALL_DIR UV_ISOLATED UV_LOCKED UV_MALWARE_CHECK UV_MALWARE_CHECK_URL
        UV_NO_DEFAULT_GROUPS UV_NO_DEV UV_NO_ENV_FILE UV_NO_GROUP UV_NO_INSTALL_LOCAL
        UV_NO_INSTALL_PROJECT UV_NO_INSTALL_WORKSPACE UV_NO_PROJECT UV_NO_SYNC
        UV_ONLY_INSTALL_LOCAL UV_ONLY_INSTALL_PROJECT UV_ONLY_INSTALL_WORKSPACE
        UV_PROJECT_ENVIRONMENT UV_PUBLISH_ATTESTATIONS UV_PUBLISH_CHECK_URL UV_PUBLISH_INDEX
        UV_PUBLISH_NO_ATTESTATIONS UV_PUBLISH_PASSWORD UV_PUBLISH_TOKEN UV_PUBLISH_URL
        UV_PUBLISH_USERNAME UV_RUN_MAX_RECURSION_DEPTH UV_RUN_RECURSION_DEPTH
        UV_RUN_RLIMIT_NOFILE UV_TOOL_BIN_DIR UV_TOOL_DIR UV_UPLOAD_HTTP_TIMEOUT UV_VENV_CLEAR
        UV_VENV_RELOCATABLE UV_VENV_SEED""",
    ),
}
