"""Every configuration parameter of conda and mamba, and how accelpick treats it.

The names are those of conda 26.7 (conda/base/context.py) and mamba 2.9 (configuration.cpp).
tests/functional/test_conda_settings.py fails if the installed programs have any other.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Treatment(Enum):
    """What accelpick does with a parameter that is set."""

    # It is applied, or refused for just those requests whose result it would change.
    APPLIED = auto()
    # A value other than the accepted ones is refused by every command.
    REFUSED = auto()
    # The same, except by `sync`, which neither solves nor reads a channel's listing.
    REFUSED_WHEN_SOLVING = auto()
    # The same, unless the program is conda, which enforces it. mamba does not have it.
    REQUIRES_CONDA = auto()
    # The program applies it when it locates, downloads or links. It does not select a package.
    DELEGATED = auto()
    # It cannot change which packages are installed.
    NO_EFFECT = auto()


class ValueType(Enum):
    """The YAML type of a parameter's value."""

    STRING = auto()
    BOOLEAN = auto()
    LIST = auto()
    STRING_MAPPING = auto()
    LIST_MAPPING = auto()
    MAPPING_LIST = auto()


@dataclass(frozen=True)
class Parameter:
    """A parameter. The type and the aliases are given only if accelpick reads its value."""

    treatment: Treatment
    value_type: ValueType | None = None
    aliases: Sequence[str] = ()
    # The values that are not refused, besides an empty one. A list's items are joined by commas.
    accepted_values: Collection[object] = ()
    # The separator of a list's items in an environment variable.
    separator: str = ","


def _define_applied(value_type: ValueType, *aliases: str, separator: str = ",") -> Parameter:
    return Parameter(Treatment.APPLIED, value_type, aliases, separator=separator)


def _define_solver_option(value_type: ValueType, *accepted_values: object) -> Parameter:
    return Parameter(Treatment.REFUSED_WHEN_SOLVING, value_type, accepted_values=accepted_values)


def _define_unread(treatment: Treatment, names: str) -> dict[str, Parameter]:
    return dict.fromkeys(names.split(), Parameter(treatment))


_REFUSED_FLAG = Parameter(Treatment.REFUSED, ValueType.BOOLEAN, accepted_values=[False])
_SOLVER_FLAG = _define_solver_option(ValueType.BOOLEAN, False)

PARAMETERS: dict[str, Parameter] = {
    # Channels.
    "allowlist_channels": _define_applied(ValueType.LIST, "whitelist_channels"),
    "channel_alias": _define_applied(ValueType.STRING),
    "channel_priority": _define_applied(ValueType.STRING),
    "channel_settings": _define_applied(ValueType.MAPPING_LIST),
    "channels": _define_applied(ValueType.LIST, "channel"),
    "custom_channels": _define_applied(ValueType.STRING_MAPPING),
    "custom_multichannels": _define_applied(ValueType.LIST_MAPPING),
    "default_channels": _define_applied(ValueType.LIST),
    "denylist_channels": _define_applied(ValueType.LIST),
    "migrated_channel_aliases": _define_applied(ValueType.LIST),
    "migrated_custom_channels": _define_applied(ValueType.STRING_MAPPING),
    "mirrored_channels": _define_applied(ValueType.LIST_MAPPING),
    "override_channels_enabled": _define_applied(ValueType.BOOLEAN),
    "use_local": _define_applied(ValueType.BOOLEAN),
    "repodata_fns": _define_solver_option(
        ValueType.LIST, "repodata.json", "current_repodata.json,repodata.json"
    ),
    "subdirs": _define_solver_option(ValueType.LIST),
    # The network.
    "cacert_path": _define_applied(ValueType.STRING),
    "offline": _define_applied(ValueType.BOOLEAN),
    "proxy_servers": _define_applied(ValueType.STRING_MAPPING),
    "ssl_verify": _define_applied(ValueType.STRING, "verify_ssl"),
    "client_ssl_cert": Parameter(Treatment.REFUSED_WHEN_SOLVING, ValueType.STRING, ["client_cert"]),
    # The solver.
    "add_pip_as_python_dependency": _define_applied(ValueType.BOOLEAN),
    "aggressive_update_packages": _define_applied(ValueType.LIST),
    "allow_downgrade": _define_applied(ValueType.BOOLEAN),
    "allow_uninstall": _define_applied(ValueType.BOOLEAN),
    "auto_update_conda": _define_applied(ValueType.BOOLEAN, "self_update"),
    "create_default_packages": _define_applied(ValueType.LIST),
    "disallowed_packages": _define_applied(ValueType.LIST, "disallow", separator="&"),
    "ignore_pinned": _define_applied(ValueType.BOOLEAN, "no_pin"),
    "override_virtual_packages": _define_applied(ValueType.STRING_MAPPING, "virtual_packages"),
    "pinned_packages": _define_applied(ValueType.LIST, separator="&"),
    "prefix_data_interoperability": _define_applied(ValueType.BOOLEAN, "pip_interop_enabled"),
    "subdir": _define_applied(ValueType.STRING, "platform"),
    "use_only_tar_bz2": _define_applied(ValueType.BOOLEAN),
    "deps_modifier": _define_solver_option(ValueType.STRING, "not_set"),
    "exclude_newer": _define_solver_option(ValueType.STRING),
    "exclude_newer_package": _define_solver_option(ValueType.STRING_MAPPING),
    "preview": _define_solver_option(ValueType.LIST),
    "solver_ignore_timestamps": _SOLVER_FLAG,
    "track_features": _define_solver_option(ValueType.LIST),
    "update_modifier": _define_solver_option(ValueType.STRING, "update_specs"),
    "force": _SOLVER_FLAG,
    "force_reinstall": _SOLVER_FLAG,
    "force_remove": _SOLVER_FLAG,
    # Installing. A frozen environment is refused whatever `protect_frozen_envs` is.
    "protect_frozen_envs": Parameter(Treatment.APPLIED),
    "no_rc": _define_applied(ValueType.BOOLEAN),
    "download_only": _REFUSED_FLAG,
    "dry_run": _REFUSED_FLAG,
    "force_32bit": _REFUSED_FLAG,
    "no_env": _REFUSED_FLAG,
    "target_prefix_override": Parameter(Treatment.REFUSED, ValueType.STRING),
    # The programs verify signatures only of what they have solved themselves.
    "signing_metadata_url_base": Parameter(Treatment.REFUSED, ValueType.STRING),
    "verify_artifacts": _REFUSED_FLAG,
    "non_admin_enabled": Parameter(
        Treatment.REQUIRES_CONDA, ValueType.BOOLEAN, accepted_values=[True]
    ),
    "path_conflict": Parameter(
        Treatment.REQUIRES_CONDA, ValueType.STRING, accepted_values=["clobber", "warn"]
    ),
    **_define_unread(
        Treatment.DELEGATED,
        """
        add_anaconda_token allow_cycles allow_softlinks always_copy always_softlink
        client_ssl_cert_key clobber compile_pyc envs_dirs extra_safety_checks no_plugins pkgs_dirs
        register_envs remote_backoff_factor remote_connect_timeout_secs remote_max_retries
        remote_read_timeout_secs rollback_enabled root_prefix safety_checks separate_format_cache
        shortcuts shortcuts_only skip_run_link_scripts ssl_no_revoke
        """,
    ),
    # Output, prompts, activation and other subcommands.
    **_define_unread(
        Treatment.NO_EFFECT,
        """
        always_yes anaconda_upload auto_activate auto_activate_base auto_stack changeps1
        conda_build console debug default_activation_env default_python dev enable_private_envs
        env_prompt environment_specifier envvars_force_uppercase error_upload_url export_platforms
        json list_fields log_backtrace log_history log_level log_pattern notify_outdated_conda
        number_channel_notices quiet report_errors shell_completion show_anaconda_channel_warnings
        show_channel_urls trace unsatisfiable_hints unsatisfiable_hints_check_depth verbosity
        """,
    ),
    # Threads, locks, caches and the format in which a listing is transferred.
    **_define_unread(
        Treatment.NO_EFFECT,
        """
        default_threads download_threads execute_threads experimental extract_threads
        fetch_threads local_repodata_ttl lock_timeout mamba_repodata_parsing no_lock
        repodata_has_zst repodata_shards_threads repodata_shards_ttl repodata_threads
        repodata_use_shards repodata_use_zst use_index_cache use_lockfiles use_sharded_repodata
        verify_threads
        """,
    ),
    # The choice of an implementation, and permissions that accelpick never uses: it does not change
    # the minor version of Python, and reports a URL that is not a channel as an error.
    **_define_unread(
        Treatment.NO_EFFECT,
        """
        allow_conda_downgrades allow_non_channel_urls no_py_pin order_solver_request sat_solver
        solver trusted_channels use_uv
        """,
    ),
    # The locations of the channel `local`.
    "bld_path": _define_applied(ValueType.STRING),
    "croot": _define_applied(ValueType.STRING),
}
