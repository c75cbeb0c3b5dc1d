"""Run every applicable parser over pasted text, which may combine the output of several tools."""

from __future__ import annotations

import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from accelpick.machine.parsers import (
    amd_smi,
    indicators,
    macos,
    nvidia_smi,
    reports,
    system,
    xpu_smi,
)
from accelpick.machine.parsers.fields import (
    FieldDefault,
    FieldValue,
    GpuIndicator,
    GpuListing,
    GpuMention,
    GpuNote,
    Observation,
)
from accelpick.machine.probe_runner import HardwareData
from accelpick.wheel_index.model import WheelIndex

# Email quoting, and the prefixes that logs, `docker build` and `srun -l` add to each line.
_LINE_PREFIX_PATTERN = (
    r"(?m)^(?:[> ]|#\d+ [\d.]+ |\d{1,4}: |\[?(?:INFO|DEBUG|WARNING)\]?:? "
    r"|\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]? )+"
)
ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Maps typographic characters to ASCII, and deletes zero-width ones.
_CHARACTER_TRANSLATIONS = str.maketrans(
    "\u2018\u2019\u2502\u2013\u2212\r\t", "''|--\n ", "\u200b\ufeff\0"
)


@dataclass(frozen=True)
class Sourced[T]:
    """A parsed `value`, with the name of the tool whose output had it."""

    value: T
    origin: str


@dataclass(frozen=True)
class ParsedFields:
    """Everything that the parsers extract from one text, in the order of the parsers."""

    values: Mapping[str, Sequence[Sourced[str | bool]]]  # By the name of the machine's field.
    defaults: Sequence[FieldDefault]
    gpu_listings: Sequence[Sourced[GpuListing]]
    gpu_indicators: Sequence[GpuIndicator]
    gpu_mentions: Sequence[GpuMention]
    gpu_notes: Sequence[GpuNote]

    @property
    def describes_machine(self) -> bool:
        """Whether the text does more than mention a GPU."""
        gpu_observations = self.gpu_listings or self.gpu_indicators or self.gpu_notes
        return bool(self.values or self.defaults or gpu_observations)

    def __contains__(self, key: str) -> bool:
        """Return True if the text states a value for the machine's field `key`."""
        return key in self.values


@dataclass(frozen=True)
class _Parser:
    """The parser of one tool's output. It runs only on text that contains one of `keywords`."""

    origin: str
    parse: Callable[[str], Iterator[Observation]]
    keywords: Sequence[str]


def _list_parsers(hardware: HardwareData) -> list[_Parser]:
    """Return the parsers, in order of precedence for fields that may have several values."""
    return [
        _Parser(
            "collect_env",
            partial(reports.parse_collect_env, hardware=hardware),
            [
                "PyTorch version",
                "Python platform",
                "Libc version",
                "driver version",
                "GPU models",
                "CUDA available",
                "Platform: ",
            ],
        ),
        _Parser(
            "jax's report",
            partial(reports.parse_jax_report, hardware=hardware),
            ["jaxlib:", "process_count: ", "uname_result(", "(id=0"],
        ),
        _Parser("the list of GPUs", nvidia_smi.parse_gpu_list, ["GPU "]),
        _Parser(
            "nvidia-smi",
            nvidia_smi.parse_smi_report,
            ["NVIDIA", "NVML", "NVSMI", " Version", "0000:", "No devices", "device handle"],
        ),
        _Parser("nvidia-smi", nvidia_smi.parse_gpu_query, [", ", "--query-gpu"]),
        _Parser("amd-smi", amd_smi.parse_amd_smi, ["AMD", "BDF:", "bdf", "MARKET_", "market_"]),
        _Parser("rocm-smi", amd_smi.parse_rocm_smi, ["ROCm S", "GPU[", "card", "GUID)"]),
        _Parser("xpu-smi", xpu_smi.parse_xpu_smi, ["Intel", "xpu-smi"]),
        _Parser(
            "system_profiler",
            macos.parse_system_profile,
            ["Mac", "macOS", "Apple", "Chipset Model", "sppci_model"],
        ),
        _Parser("rocminfo", system.parse_rocminfo, ["Name: gfx", "ROCk module", "HSA Agents"]),
        _Parser("the KFD topology", system.parse_kfd_topology, ["gfx_target_version"]),
        _Parser(
            "nv_tegra_release",
            partial(system.parse_tegra_release, hardware=hardware),
            ["(release), REVISION:"],
        ),
        _Parser("the CPU's listing", partial(system.parse_cpu_info, hardware=hardware), [":"]),
        _Parser("nvcc", system.parse_nvcc_output, ["Cuda compilation tools"]),
        _Parser("", indicators.find_gpu_indicators, [""]),  # Every text contains "".
    ]


def strip_markup(text: str) -> str:
    """Return `text` without the markup of terminals, browsers, email and logs.

    The spaces within a line are preserved, because they align the columns of a table.
    """
    text = unicodedata.normalize("NFKC", html.unescape(text)).translate(_CHARACTER_TRANSLATIONS)
    text = ANSI_ESCAPE_PATTERN.sub("", text)
    text = text.replace("**", "").replace("\\|", "|")  # Markdown.
    return re.sub(_LINE_PREFIX_PATTERN, "", text)


def normalize_tool_output(text: str) -> str:
    """Return `text` without markup, empty lines, indentation and repeated spaces."""
    lines = re.sub("  +", " ", strip_markup(text)).splitlines()
    return "\n".join(filter(None, map(str.strip, lines)))


def scan_tool_output(text: str, *, wheel_index: WheelIndex) -> ParsedFields:
    """Return the observations of all parsers about `text`, grouped by type."""
    return group_observations(iter_observations(text, wheel_index=wheel_index))


def iter_observations(text: str, *, wheel_index: WheelIndex) -> Iterator[Sourced[Observation]]:
    """Yield the observations of all parsers about `text`."""
    text = normalize_tool_output(text)
    for parser in _list_parsers(wheel_index.hardware):
        if any(keyword in text for keyword in parser.keywords):
            yield from (Sourced(observation, parser.origin) for observation in parser.parse(text))


def group_observations(observations: Iterable[Sourced[Observation]]) -> ParsedFields:
    """Return `observations` grouped by type, without the listings that are empty."""
    values: dict[str, list[Sourced[str | bool]]] = {}
    defaults = []
    gpu_listings = []
    gpu_indicators = []
    gpu_mentions = []
    gpu_notes = []
    for sourced in observations:
        match observation := sourced.value:
            case FieldValue(key, value):
                values.setdefault(key, []).append(Sourced(value, sourced.origin))
            case FieldDefault():
                defaults.append(observation)
            case GpuListing() if observation.rows:
                gpu_listings.append(Sourced(observation, sourced.origin))
            case GpuIndicator():
                gpu_indicators.append(observation)
            case GpuMention():
                gpu_mentions.append(observation)
            case GpuNote():
                gpu_notes.append(observation)
    return ParsedFields(values, defaults, gpu_listings, gpu_indicators, gpu_mentions, gpu_notes)
