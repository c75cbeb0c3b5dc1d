"""Identify GPUs by product name, however the name is spelled, abbreviated or truncated."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from accelpick.errors import InputError
from accelpick.machine.drivers import get_jetpack_info
from accelpick.machine.model import VENDOR_BY_BACKEND, Gpu, Machine, Platform
from accelpick.machine.names import list_known_gpus, make_gpu_from_arch, parse_gpu_arch
from accelpick.value_classes import value_class
from accelpick.wheel_index.model import WheelIndex

_MAX_NAME_LENGTH = 200
_MAX_MODEL_TOKENS = 6
_MAX_SUGGESTIONS = 4
_TOKEN_PATTERN = r"[a-z]+|\d+"
# Trademark signs and memory sizes, which are not part of a model's name.
_IGNORED_TEXT_PATTERN = r"\((r|tm)\)|(?<![a-z0-9])\d+ ?gi?b\b"
_GPU_OPTION_PATTERN = (
    r"(?is)\s*(?:(?P<leading_count>[1-9]\d?) ?[x\u00d7*] ?)?"
    r"(?P<name>.*?)"
    r"(?:(?::|(?<=\d) ?x ?)(?P<trailing_count>[1-9]\d?))?\s*"
)
_ARCH_HINT = "give its architecture instead, such as sm_86, 8.6 or gfx942, or xpu for Intel's"


@value_class
class _TokenizedName:
    """A GPU name as runs of letters and runs of digits, without its brand and its memory size."""

    tokens: Sequence[str]
    vendors: frozenset[str]  # The vendors that the name or the caller specifies. Empty means any.
    # The indices of the tokens that are attached to the previous one, like the "a" of "L20A".
    suffix_indices: frozenset[int]

    def filter_by_vendor(self, gpus: Iterable[Gpu]) -> list[Gpu]:
        return [gpu for gpu in gpus if not self.vendors or gpu.vendor in self.vendors]


class GpuCatalog:
    """The GPU models in `wheel_index/products.toml`, indexed on the first lookup by name."""

    def __init__(self, wheel_index: WheelIndex) -> None:
        self.wheel_index = wheel_index

    @cached_property
    def _gpus_by_model(self) -> Mapping[str, list[Gpu]]:
        """The GPUs by normalized model name. A model that was sold with two chips has two."""
        gpus_by_model: dict[str, list[Gpu]] = {}
        for key, models in self.wheel_index.products["models"].items():
            # A key is an architecture, a backend, or a backend followed by " integrated".
            kind, _, qualifier = key.partition(" ")
            if parse_gpu_arch(kind):
                template = make_gpu_from_arch("", kind, wheel_index=self.wheel_index)
            else:
                template = Gpu(VENDOR_BY_BACKEND[kind], "", integrated=bool(qualifier))
            for model in models:
                gpu = Gpu(template.vendor, model, template.arch, template.integrated)
                gpus_by_model.setdefault(_normalize_model_name(model), []).append(gpu)
        return gpus_by_model

    @cached_property
    def _model_by_alias(self) -> Mapping[str, str]:
        """The normalized name of the model for each common incorrect name."""
        return {
            _normalize_model_name(alias): _normalize_model_name(model)
            for alias, model in self.wheel_index.products["misnomers"].items()
        }

    def parse_gpu_option(self, option: str) -> list[Gpu]:
        """Return the GPUs for an argument of `--gpu`, such as "8xH100", "a100:4" or "none"."""
        if option.strip().lower() == "none":
            return []
        match = re.fullmatch(_GPU_OPTION_PATTERN, option)
        assert match
        gpu_count = int(match["leading_count"] or match["trailing_count"] or 1)
        return [self.resolve_name(match["name"])] * gpu_count

    def resolve_name(self, text: str, vendor: str = "") -> Gpu:
        """Return the GPU for `text`, a product name or an architecture.

        `vendor` restricts the models that a product name can match. Raise InputError if the name is
        unknown or ambiguous, or if no framework supports the GPU.
        """
        text = " ".join(text.split())
        if arch := parse_gpu_arch(text):
            return self._resolve_arch(text, arch)
        if self.is_unsupported(text):
            raise InputError(f"no framework can use {text}", "--gpu none installs for the CPU")
        name = self._tokenize_name(text, vendor)
        candidates = (
            list(self._iter_exact_matches(name))
            or self._find_abbreviated_matches(name)
            or self._find_series_matches(text)
        )
        if candidates:
            return _select_unambiguous_gpu(text, candidates)
        if suggestions := self._find_substring_matches(text, name):
            raise _make_ambiguous_name_error(text, suggestions)
        message = f"{text[:_MAX_NAME_LENGTH]!r} is not a GPU that accelpick knows by name"
        raise InputError(message, _ARCH_HINT)

    def resolve_truncated_name(self, prefix: str, is_possible: Callable[[Gpu], bool]) -> Gpu:
        """Return the NVIDIA GPU whose name nvidia-smi truncated to `prefix`.

        Raise InputError unless all matching models that satisfy `is_possible` are the same chip.
        """
        name = self._tokenize_name(prefix)
        for start in range(len(name.tokens)):
            end, matches = self._match_longest_model(name, start)
            may_continue = end == len(name.tokens) and not prefix.endswith(" ")
            if not matches or may_continue:
                matches = matches + self._find_prefix_matches(name, start)
            candidates = [gpu for gpu in matches if gpu.vendor == "nvidia" and is_possible(gpu)]
            if candidates:
                return _select_unambiguous_gpu(f"{prefix}...", candidates)
        raise InputError(f"the name {prefix + '...'!r} is cut too short to tell the GPU")

    def is_unsupported(self, name: str) -> bool:
        """Return True if `name` is a graphics chip that no framework supports."""
        return re.search(self.wheel_index.products["limits"]["unserved"], name.lower()) is not None

    def infer_jetson_gpu(self, jetpack: str) -> Gpu:
        """Return the GPU that version `jetpack` runs on. Raise InputError if there are several."""
        boards = get_jetpack_info(jetpack, wheel_index=self.wheel_index)["gpus"]
        if len(boards) > 1:
            message = f"JetPack {jetpack} runs on {' and '.join(boards)}"
            raise InputError(message, "name the board with --gpu")
        return self.resolve_name(boards[0])

    def infer_platform(self, gpus: Iterable[Gpu]) -> Platform | None:
        """Return the platform of the first of `gpus` that exists on only one platform, or None."""
        for gpu in gpus:
            if gpu.vendor == "apple":
                return Platform("macos", "aarch64")
            if gpu.vendor == "nvidia" and self._requires_arm_cpu(gpu):
                return Platform("linux", "aarch64")
        return None

    def _requires_arm_cpu(self, gpu: Gpu) -> bool:
        if is_jetson(gpu, wheel_index=self.wheel_index):
            return True
        arm_models = self.wheel_index.products["limits"]["with_arm"]
        matches = self._iter_exact_matches(self._tokenize_name(gpu.name))
        return any(match.name in arm_models for match in matches)

    def _resolve_arch(self, text: str, arch: str) -> Gpu:
        # An unknown dotted number is more likely a CUDA version than a compute capability.
        if "." in text and all(
            gpu.arch != arch for gpu in list_known_gpus(wheel_index=self.wheel_index)
        ):
            hint = f"a CUDA version names no GPU; for a new architecture, write {arch}"
            raise InputError(f"no GPU is known to have compute capability {text}", hint)
        return make_gpu_from_arch(arch, arch, wheel_index=self.wheel_index)

    def _tokenize_name(self, text: str, vendor: str = "") -> _TokenizedName:
        text = re.sub(_IGNORED_TEXT_PATTERN, " ", text[:_MAX_NAME_LENGTH].lower())
        vendors = {vendor} if vendor else set()
        for brand_vendor, brands in self.wheel_index.products["brands"].items():
            text, brand_count = re.subn("|".join(brands), " ", text)
            if brand_count:
                vendors.add(brand_vendor)
        matches = list(re.finditer(_TOKEN_PATTERN, text))
        ignored_suffixes = self.wheel_index.products["limits"]["suffixes"]
        suffix_indices = frozenset(
            index
            for index, match in enumerate(matches[1:], start=1)
            if matches[index - 1].end() == match.start() and match[0] not in ignored_suffixes
        )
        return _TokenizedName([match[0] for match in matches], frozenset(vendors), suffix_indices)

    def _match_longest_model(self, name: _TokenizedName, start: int) -> tuple[int, list[Gpu]]:
        """Return the end index and the GPUs of the longest model that begins at token `start`."""
        for end in range(min(len(name.tokens), start + _MAX_MODEL_TOKENS), start, -1):
            model = "".join(name.tokens[start:end])
            model = self._model_by_alias.get(model, model)
            gpus = name.filter_by_vendor(self._gpus_by_model.get(model, []))
            if end in name.suffix_indices:
                # A suffix makes a one-word NVIDIA model another product: an L20A is not an L20.
                gpus = [gpu for gpu in gpus if gpu.vendor != "nvidia" or " " in gpu.name]
            if gpus:
                return end, gpus
        return start + 1, []

    def _iter_exact_matches(self, name: _TokenizedName) -> Iterator[Gpu]:
        """Yield the GPUs of every model that `name` contains in full."""
        start = 0
        while start < len(name.tokens):
            start, gpus = self._match_longest_model(name, start)
            yield from gpus

    def _find_prefix_matches(self, name: _TokenizedName, start: int) -> list[Gpu]:
        """Return the models that begin with the tokens of `name` from index `start` onward."""
        prefix = "".join(name.tokens[start:])
        return name.filter_by_vendor(
            gpu
            for model, gpus in self._gpus_by_model.items()
            if model.startswith(prefix)
            for gpu in gpus
        )

    def _find_abbreviated_matches(self, name: _TokenizedName) -> list[Gpu]:
        """Return the longest models that `name` begins with, if their series ("RTX") is omitted."""
        name_prefixes = {"".join(name.tokens[:end]) for end in range(1, len(name.tokens) + 1)}
        all_gpus = (gpu for gpus in self._gpus_by_model.values() for gpu in gpus)
        matches_by_length: dict[int, list[Gpu]] = {}
        for gpu in name.filter_by_vendor(all_gpus):
            abbreviation = gpu.name.partition(" ")[2]
            has_model_number = re.match(r"\S*\d{3}", abbreviation)
            if has_model_number and _normalize_model_name(abbreviation) in name_prefixes:
                matches_by_length.setdefault(len(abbreviation), []).append(gpu)
        return matches_by_length[max(matches_by_length)] if matches_by_length else []

    def _find_series_matches(self, text: str) -> list[Gpu]:
        """Return a GPU for each backend that has a whole series of products matching `text`."""
        words = " ".join(re.findall(_TOKEN_PATTERN, text.lower().replace("(tm)", "")))
        return [
            Gpu(VENDOR_BY_BACKEND[backend], text)
            for backend, pattern in self.wheel_index.products["series"].items()
            if re.search(pattern, words)
        ]

    def _find_substring_matches(self, text: str, name: _TokenizedName) -> list[Gpu]:
        """Return the models that contain `name`, unless its `text` is too unspecific."""
        substring = "".join(name.tokens)
        if len(substring) <= 5 or not re.search(r"\d{3}", text):
            return []
        return [
            gpu for model, gpus in self._gpus_by_model.items() if substring in model for gpu in gpus
        ]


def _normalize_model_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())


def _select_unambiguous_gpu(name: str, candidates: Sequence[Gpu]) -> Gpu:
    """Return the GPU called `name` if `candidates` differ only in their names."""
    gpus = {replace(gpu, name=name) for gpu in candidates}
    if len(gpus) > 1:
        raise _make_ambiguous_name_error(name, candidates)
    return gpus.pop()


def _make_ambiguous_name_error(name: str, candidates: Sequence[Gpu]) -> InputError:
    """Return the error for `name`, which lists the first of `candidates` of each kind."""
    first_by_kind: dict[str, Gpu] = {}
    for gpu in candidates:
        first_by_kind.setdefault(gpu.kind, gpu)
    labels = sorted(f"{gpu.name} ({kind})" for kind, gpu in first_by_kind.items())
    choices = " or ".join(labels[:_MAX_SUGGESTIONS])
    return InputError(f"{name!r} does not settle which GPU it is: {choices}", _ARCH_HINT)


def is_jetson(gpu: Gpu, *, wheel_index: WheelIndex) -> bool:
    return gpu.vendor == "nvidia" and gpu.capability in wheel_index.cuda["tegra"]["capabilities"]


def is_jetson_wheel(tag: str, machine: Machine, *, wheel_index: WheelIndex) -> bool:
    """Return True if a wheel with `tag` was built for the JetPack of `machine`.

    Such wheels have the same project names as PyPI's, but a tag that PyPI does not accept.
    """
    if not tag.endswith("-linux_aarch64"):
        return False
    return any(is_jetson(gpu, wheel_index=wheel_index) for gpu in machine.gpus)
