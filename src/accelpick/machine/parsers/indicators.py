"""Find evidence of a GPU in any text, so that an unnamed GPU is never taken to mean "no GPU"."""

from __future__ import annotations

import re
from collections.abc import Iterator

from accelpick.machine.parsers.fields import GpuIndicator, GpuMention, Observation
from accelpick.machine.pci import find_first_match

_MENTION_PATTERN = (
    r"(?:NVIDIA|Tesla) (?:[A-Z]{1,2}\d\w*|RTX|TITAN|Graphics Device)|GeForce|Quadro"
    r"|controller.{0,8}: NVIDIA|Radeon (?:RX|AI|VII|P[Rr][Oo])|Instinct"
    r"|Arc(?:\(TM\))? (?:Pro )?[AB]\d+|Data Center GPU Max"
    r"|(?:Display controller|accelerators).{0,8}: Advanced Micro"
    r"|/dev/kfd|HSA_STATUS_|--gres[= ]gpu|--gpus[= -]|gres/gpu"
    r"|(?:NVIDIA GPU|Google TPU) may be present|cudaGetDeviceCount|CUDA capability sm_\d+"
)
# What follows the name of an API in a report that it is usable, as in "CUDA available: True".
_IS_AVAILABLE_PATTERN = r"""[ ._](?:is[ _])?available(?:\(\))?\)?["'?]? ?[:=\n]? ?(?:true|yes)\b"""
# The fields of a report that show a GPU, in lower case, by the vendors that the GPU can have.
# torch calls AMD's GPUs CUDA devices too.
_FIELD_PATTERN_BY_VENDORS = {
    ("nvidia", "amd"): (
        rf"(?:cuda|rocm|hip){_IS_AVAILABLE_PATTERN}|\(accelerator\?\): \S+ \(cuda\)"
        r"|accelerator: cuda\b|cuda:\n- gpu:\n(?:- .*\n)*?- available: true"
    ),
    ("intel",): rf"xpu{_IS_AVAILABLE_PATTERN}|\(accelerator\?\): \S+ \(xpu\)|accelerator: xpu\b",
    (): (
        rf"[gt]pu{_IS_AVAILABLE_PATTERN}|pu\?\): \S+ \((?:true|gpu|cuda|tpu)\)"
        r"|using (?:gpu|cuda|xpu) in script\?: ?[<(`]?(?:y|true|[1-9])|distributed_type: multi_gpu"
        r"|(?:gpus available|number of gpus|num_gpus|gpu[ _]count|cuda\.device_count\(\))"
        r" ?[:=\n] ?[1-9]|physical_device:gpu:\d|(?<![^\s,=])gpu:(?:[a-z][\w.-]*:)?[1-9]"
    ),
}


def find_gpu_indicators(text: str) -> Iterator[Observation]:
    """Yield the fields of a report that show a GPU, and the first mention of one."""
    lower_case_text = text.lower()
    for vendors, pattern in _FIELD_PATTERN_BY_VENDORS.items():
        if match := re.search(pattern, lower_case_text):
            yield GpuIndicator(_quote_line(text, match), vendors)
    if mention := find_first_match(_MENTION_PATTERN, text):
        yield GpuMention(repr(mention))


def _quote_line(text: str, match: re.Match[str]) -> str:
    """Return the end of the line of `text` up to the end of `match`, in quotes."""
    prefix = text[max(match.start() - 40, 0) : match.start()].rpartition("\n")[2]
    return repr(" ".join((prefix + text[match.start() : match.end()]).split()).lstrip("- ")[:100])
