"""Functions that remove the secrets of URLs from every text that accelpick prints or stores.

The value of a variable that an input file refers to is treated as a secret. The names of those
variables, and the tokens in configured URLs, belong to a redaction scope, which lasts for one
command or library call.

Bootstrap scripts embed this file, so it keeps to Python 3.8 and its standard library.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from urllib.parse import quote, unquote

VARIABLE_PATTERN = re.compile(r"\$\{([A-Z0-9_]+)\}")
# The names of the variables that the inputs of the current redaction scope refer to.
_REFERENCED_VARIABLES: ContextVar[set[str]] = ContextVar("referenced_variables")
# The path segments that are tokens in the configured URLs of the current redaction scope.
_PATH_TOKENS: ContextVar[set[str]] = ContextVar("path_tokens")
MINIMUM_SECRET_LENGTH = 8
MINIMUM_TOKEN_LENGTH = 16
# Of adjacent characters, the share that differ in class: 0.6 for random letters and digits.
MINIMUM_TRANSITION_RATIO = 0.25

_URL = re.compile(r"(?i)\b(?!(?:git\+)?file:)([a-z][a-z\d+.-]{0,20}://)(\S*)")
_PASSWORD_WITH_SPACE = re.compile(r"(://[^\s/:@\[]*:)(?!\d+[/?#\s:,])[^\s@]* [^\n@]{0,200}@")
_HOST_AFTER_AT = re.compile(r"@([\w.-]+(?::\d+)?)(/|$)")
_QUALIFIED_HOST = re.compile(r".*(\.[A-Za-z]{2,}|:\d+)|\d+(\.\d+){3}")
_SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASS(WORD|WD)?|CREDENTIALS?|KEY|AUTH|_PAT)(_|$)")
_SECRET_PARAMETER = re.compile(
    r"(?i)token|secret|pass|credential|auth|key|sig|session|bearer|hmac|jwt|^(code|pat|pwd?|sas)$"
)
_DIGEST_PARAMETER = re.compile(r"(?i)sha|md5|blake|hash|commit|rev|ref|version|egg|subdirectory")
BUILD_WORD = re.compile(r"(?i)(cuda|cu|rocm|torch|python|py|cp|cxx|abi|linux|ubuntu|true|false)\d*")
_CLASS_TRANSITION = re.compile(
    r"[A-Za-z](?=\d)|\d(?=[A-Za-z])|[a-z](?=[A-Z])(?![A-Z][a-z]{3})|[A-Z](?=[a-z])(?![a-z]{3})"
)


@contextmanager
def open_redaction_scope() -> Iterator[None]:
    """Discard, at the end of the block, the variable names and tokens that are recorded inside it.

    A nested scope is part of the outer one. Text must be redacted before its scope ends.
    """
    outer_variables = _REFERENCED_VARIABLES.set(_REFERENCED_VARIABLES.get(set()))
    outer_tokens = _PATH_TOKENS.set(_PATH_TOKENS.get(set()))
    try:
        yield
    finally:
        _PATH_TOKENS.reset(outer_tokens)
        _REFERENCED_VARIABLES.reset(outer_variables)


def record_path_tokens(segments: Iterable[str]) -> None:
    """Treat each of `segments` as a token in the path of any URL, until the current scope ends."""
    for segment in segments:
        _PATH_TOKENS.get().add(unquote(segment))


def _is_path_token(segment: str) -> bool:
    text = unquote(segment)
    return text in _PATH_TOKENS.get(set()) or _is_random_token(text)


def record_referenced_variables(names: Iterable[str]) -> None:
    """Treat the values of the variables in `names` as secrets, until the current scope ends.

    Outside a scope, a name raises LookupError, since its value could not be redacted.
    """
    for name in names:
        _REFERENCED_VARIABLES.get().add(name)


def get_referenced_variables() -> frozenset[str]:
    """Return the variable names that have been recorded in the current scope."""
    return frozenset(_REFERENCED_VARIABLES.get(set()))


def expand_variables(text: str) -> str:
    """Replace each `${NAME}` in `text` with its value, as pip does in a requirements file."""
    record_referenced_variables(VARIABLE_PATTERN.findall(text))
    return VARIABLE_PATTERN.sub(lambda match: os.environ.get(match[1], match[0]), text)


def _find_userinfo_end(scheme: str, address: str) -> int:
    """Return the offset of the host in `address`, which is the part of a URL after `scheme`.

    A URL parser ends the authority at the first /, ? or #, even if that is inside a password.
    """
    authority = re.split(r"[/?#]", address, maxsplit=1)[0]
    host_offset = authority.rfind("@") + 1
    host = authority[host_offset:]
    if scheme.lower().endswith("ssh://") and not re.search(r":\D", host):
        return host_offset
    if host.startswith("["):
        return host_offset
    if "." in host and ":" not in host:
        # A password that has an @ can look like a host, but not like a valid one with a path.
        has_path = address.startswith("/", len(authority))
        if not host_offset or (has_path and re.fullmatch(r"[\w${}-]+(\.[\w${}-]+)+\.?", host)):
            return host_offset
    has_invalid_port = not re.fullmatch(r"[^:]*(:\d+)?", host)
    is_git = scheme.lower().startswith("git+")
    for match in _HOST_AFTER_AT.finditer(address, len(authority)):
        preceding_text = address[: match.start()]
        if has_invalid_port:
            return match.start() + 1
        # The @ is in a query value, or begins a git revision.
        if re.search(r"/.*\?.*=|\.git$", preceding_text):
            break
        if _QUALIFIED_HOST.fullmatch(match[1]):
            # In a git URL, `@NAME` at the end is a revision.
            if match[2] or not is_git:
                return match.start() + 1
        elif not (is_git or preceding_text.endswith("/") or match[1][0].isdigit()):
            return match.start() + 1
    return host_offset


def has_unescaped_userinfo(url: str) -> bool:
    """Return True if the credentials in `url` contain a bare space, /, ? or #."""
    match = _URL.match(url) if "@" in url else None
    if not match:
        return False
    if re.match(r"[^/?#]*:.*\s.*@", url[match.end(1) :]):
        return True
    userinfo = match[2][: _find_userinfo_end(match[1], match[2])]
    return re.search(r"[/?#]", userinfo) is not None


def _strip_userinfo(match: re.Match[str]) -> str:
    scheme, address = match[1], match[2]
    host_offset = _find_userinfo_end(scheme, address)
    if host_offset and scheme.lower().endswith("ssh://"):  # Its user name is part of the address.
        user_name = re.split(r"[:@]", address, maxsplit=1)[0]
        return f"{scheme}{user_name}@{address[host_offset:]}"
    return scheme + address[host_offset:]


def strip_credentials(text: str) -> str:
    """Return `text` without the user name and password of any URL. The URLs keep their tokens."""
    if "@" not in text:
        return text
    return _URL.sub(_strip_userinfo, _PASSWORD_WITH_SPACE.sub(r"\1@", text))


def _is_mixed_text(text: str) -> bool:
    """Return True for one word that has letters and digits, or capitals between small letters."""
    return bool(re.fullmatch(r"[\w=+-]+", text) and _CLASS_TRANSITION.search(text))


def _is_random_token(text: str) -> bool:
    """Return True if `text` looks generated. Hexadecimal text is a digest, a commit or a UUID."""
    if text.startswith("eyJ") and re.fullmatch(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", text):
        return True  # A JSON Web Token.
    if len(text) < MINIMUM_TOKEN_LENGTH or not re.fullmatch(r"[\w=+~-]+", text):
        return False
    if re.fullmatch(r"[\da-fA-F-]+", text):
        return False
    # A name such as e2e-s3-py312 or cu12torch2 has short parts, or is mostly build terms.
    has_long_part = re.search(r"[A-Za-z\d]{8}", text)
    if not has_long_part or len(BUILD_WORD.sub("", text)) < len(text) / 2:
        return False
    return len(_CLASS_TRANSITION.findall(text)) >= MINIMUM_TRANSITION_RATIO * len(text)


@lru_cache(maxsize=1)
def _select_secret_names(names: tuple[str, ...]) -> list[str]:
    return list(filter(_SECRET_VARIABLE.search, names))


def _list_secret_variables() -> list[tuple[str, str]]:
    """Return the name and value of each environment variable that may hold a secret."""
    referenced_names = get_referenced_variables()
    secrets = []
    for name in _select_secret_names(tuple(os.environ)):
        value = os.environ[name]
        is_long_enough = len(value) >= (1 if name in referenced_names else MINIMUM_SECRET_LENGTH)
        if is_long_enough and VARIABLE_PATTERN.fullmatch(f"${{{name}}}"):
            secrets.append((name, value))
    for name in referenced_names:
        value = os.environ.get(name, "")
        if len(value) >= MINIMUM_SECRET_LENGTH and _is_mixed_text(value):
            secrets.append((name, value))
    return sorted(set(secrets))


def _replace_variable_values(address: str, variables: Iterable[tuple[str, str]]) -> str:
    """Return `address` with `${NAME}` for the value of each of the secret `variables`.

    Only a long value of a referenced variable is replaced inside a path segment or parameter.
    """
    for name, value in variables:
        for encoded_value in {value, quote(os.fsencode(value)), quote(os.fsencode(value), safe="")}:
            if encoded_value not in address:
                continue
            pattern = re.escape(encoded_value)
            if name not in get_referenced_variables() or len(value) < MINIMUM_SECRET_LENGTH:
                pattern = rf"(?<=[/=?:,\s]){pattern}(?![\w.%~+-])"
            address = re.sub(pattern, f"${{{name}}}", address)
    return address


def _format_placeholder(host: str, token: str) -> str:
    """Return a `${NAME}` for `token`. 16 bits of its digest tell two tokens of one host apart."""
    import hashlib  # Python 3.8 has no `lazy import`, and most commands never get here.

    suffix = hashlib.sha256(ascii(token).encode()).hexdigest()[:4]
    name = re.sub(r"[^A-Z0-9]", "_", f"token_{host.partition(':')[0]}_{suffix}".upper())
    return f"${{{name}}}"


def _redact_path(host_and_path: str) -> str:
    """Return `host_and_path` with a placeholder for each segment that is a token."""
    host, *segments = host_and_path.split("/")
    redacted_segments = []
    for position, text in enumerate(segments):
        segment, _, parameters = text.partition(";")
        # Anaconda's servers take a token as /t/TOKEN/.
        follows_marker = segments[:position] == ["t"] and len(segment) >= MINIMUM_TOKEN_LENGTH
        if "${" not in segment and (follows_marker or _is_path_token(segment)):
            segment = _format_placeholder(host, segment)
        redacted_segments.append(segment + _drop_secret_parameters(";", parameters))
    return "/".join([host, *redacted_segments])


def _is_secret_parameter(parameter: str) -> bool:
    """Return True if the name or the value of a URL's `parameter` suggests a secret."""
    name, separator, value = parameter.partition("=")
    if VARIABLE_PATTERN.search(parameter):
        return False
    if not separator:
        value = name
        name = ""
    if _SECRET_PARAMETER.search(name):
        return True
    if _DIGEST_PARAMETER.search(name):
        return False
    words = re.split(r"[./:]", unquote(value))
    return any(len(word) >= MINIMUM_TOKEN_LENGTH and _is_mixed_text(word) for word in words)


def _drop_secret_parameters(separator: str, parameters: str) -> str:
    """Return `separator` and the public ones of `parameters`, which & or ; separates."""
    if not parameters:
        return ""
    public = [
        delimiter + text
        for delimiter, text in re.findall(r"(^|[&;])([^&;]+)", parameters)
        if not _is_secret_parameter(text)
    ]
    return separator + "".join(public).lstrip("&;") if public else ""


def _redact_match(match: re.Match[str], variables: Iterable[tuple[str, str]]) -> str:
    address = match[2].rstrip("'\".,:;)")
    punctuation = match[2][len(address) :]
    address = _replace_variable_values(address, variables)
    address, _, fragment = address.partition("#")
    host_and_path, _, query = address.partition("?")
    parts = [
        _redact_path(host_and_path),
        _drop_secret_parameters("?", query),
        _drop_secret_parameters("#", fragment),
    ]
    return match[1] + "".join(parts) + punctuation


def redact_secrets(text: str) -> str:
    """Return `text` without the secrets of any URL in it.

    Credentials and secret parameters are removed. A secret elsewhere in a URL becomes `${NAME}`.
    """
    if "://" not in text:
        return text
    variables = _list_secret_variables()
    return _URL.sub(lambda match: _redact_match(match, variables), strip_credentials(text))


def has_secret_variable_value(text: str) -> bool:
    """Return True if a URL or a setting in `text` has the value of a secret variable."""
    return _replace_variable_values(text, _list_secret_variables()) != text


def has_secret(text: str) -> bool:
    """Return True if `text` has anything to redact."""
    return has_secret_variable_value(text) or redact_secrets(text) != text


def redact_setting(value: str) -> str:
    """Return a setting's `value` with `${NAME}` for each secret that came from a variable."""
    return _replace_variable_values("=" + redact_secrets(value), _list_secret_variables())[1:]


def find_setting_placeholders(text: str) -> list[re.Match[str]]:
    """Return the matches of `${NAME}` that `redact_setting` has put into `text`."""
    names = {name for name, _ in _list_secret_variables()}
    offsets = {match.start() for match in find_placeholders(text)}
    matches = VARIABLE_PATTERN.finditer(text)
    return [match for match in matches if match[1] in names or match.start() in offsets]


def redact_for_command(text: str) -> str:
    """Return `redact_secrets(text)`, after percent-encoding any `${` in its URLs."""
    escaped = _URL.sub(lambda match: match[0].replace("${", "$%7B"), text)
    return redact_secrets(escaped)


def describe_url(text: str) -> str:
    """Return `redact_secrets(text)` without any query, for use in a message."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", redact_secrets(text))


def redact_output(text: str) -> str:
    """Return an installer's output without secrets, which it may print in part of a URL."""
    text = _replace_variable_values(redact_secrets(text), _list_secret_variables())
    return re.sub(
        r"(?<=/)[^/\s]+(?=/)", lambda match: "***" if _is_path_token(match[0]) else match[0], text
    )


def find_placeholders(text: str) -> list[re.Match[str]]:
    """Return the matches of `${NAME}` that are inside a URL in `text`."""
    urls = _URL.finditer(text)
    return [
        match for url in urls for match in VARIABLE_PATTERN.finditer(text, url.start(), url.end())
    ]


def strip_channel_credentials(url: str) -> str:
    """Return `url` without its password and its /t/TOKEN/ segment, which conda's settings hold."""
    return re.sub(r"(https?://\S*?)/t/[^/\s]+(?=/)", r"\1", strip_credentials(url))
