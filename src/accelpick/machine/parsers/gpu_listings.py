"""Identify the GPUs in the listings of one or more tools, and merge them into one list."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from accelpick.errors import InputError
from accelpick.machine import drivers, names
from accelpick.machine.gpu_models import GpuCatalog
from accelpick.machine.model import Gpu, Machine
from accelpick.machine.parsers.fields import GpuListing, GpuRow
from accelpick.machine.pci import identify_pci_gpu
from accelpick.strings import parse_version_tuple

_TRUNCATION_SUFFIX = "..."
INTEL_PCI_VENDOR_ID = "8086"
# A driver supports a GPU a few minor CUDA releases before a toolkit does, but not a major release.
_MAX_MINOR_RELEASES_BEFORE_TOOLKIT = 3


class GpuListingMerger:
    """Merges the GPU listings in one text.

    Each tool may list only some of the GPUs, and one may print in full a name that another
    truncates. The driver's versions, where they are known, narrow down a truncated name.
    """

    def __init__(
        self, catalog: GpuCatalog, nvidia_driver: str | None, cuda_driver: str | None
    ) -> None:
        self._catalog = catalog
        self._nvidia_driver = nvidia_driver
        self._cuda_driver = cuda_driver

    def merge_listings(self, listings: Sequence[GpuListing]) -> tuple[Gpu, ...]:
        """Return the GPUs of each kind from the one of `listings` that has the most of them.

        Raise InputError if a row cannot be identified, and no other listing accounts for it.
        """
        distinct_rows = dict.fromkeys(row for listing in listings for row in listing.rows)
        full_names = {row.name for row in distinct_rows if not _is_truncated(row.name)}
        gpu_by_row: dict[GpuRow, Gpu | None] = {}
        error_by_row: dict[GpuRow, InputError] = {}
        for row in distinct_rows:
            try:
                gpu_by_row[row] = self._identify_gpu(row, full_names)
            except InputError as error:
                error_by_row[row] = error
        _require_identified_rows(listings, gpu_by_row, error_by_row)

        largest_groups: dict[tuple[str, bool], list[Gpu]] = {}
        for listing in listings:
            groups: dict[tuple[str, bool], list[Gpu]] = {}
            for row in listing.rows:
                if gpu := gpu_by_row.get(row):
                    groups.setdefault((gpu.kind, gpu.integrated), []).append(gpu)
            for key, group in groups.items():
                if len(group) > len(largest_groups.get(key, ())):
                    largest_groups[key] = group
        return tuple(gpu for group in largest_groups.values() for gpu in group)

    def _identify_gpu(self, row: GpuRow, full_names: Collection[str]) -> Gpu | None:
        """Return the GPU for `row`, or None for a graphics chip that no framework supports."""
        wheel_index = self._catalog.wheel_index
        if row.vendor == "apple":  # Every model runs the same builds.
            return Gpu("apple", row.name)
        if row.pci_id and (record := identify_pci_gpu(f"{row.pci_id}:03", wheel_index.hardware)):
            name = row.name or record["name"]
            return Gpu(record["vendor"], name, record["arch"], record["integrated"])
        if row.arch and (arch := names.parse_gpu_arch(row.arch)):
            physical_arch = self._get_physical_arch(row.name, arch)
            return names.make_gpu_from_arch(
                row.name or arch, physical_arch, wheel_index=wheel_index
            )
        is_unlisted_intel_chip = row.pci_id and row.pci_id.startswith(INTEL_PCI_VENDOR_ID)
        if is_unlisted_intel_chip or self._catalog.is_unsupported(row.name):
            return None
        if row.name == "ERR!":
            raise InputError("nvidia-smi cannot read one GPU, and shows ERR! for its name")
        return self._resolve_row_name(row, full_names)

    def _resolve_row_name(self, row: GpuRow, full_names: Collection[str]) -> Gpu:
        if not row.name:
            pci_id = f", and its PCI ID {row.pci_id} is unknown" if row.pci_id else ""
            raise InputError(f"a GPU is listed without its name{pci_id}")
        if _is_truncated(row.name):
            return self._resolve_truncated_name(row.name, full_names)
        return self._catalog.resolve_name(row.name, row.vendor)

    def _get_physical_arch(self, name: str, reported_arch: str) -> str:
        """Return the architecture of the model `name`, if it is AMD's, or else `reported_arch`.

        With HSA_OVERRIDE_GFX_VERSION set, ROCm reports the override instead of the hardware.
        """
        if not reported_arch.startswith("gfx"):
            return reported_arch
        try:
            return self._catalog.resolve_name(name, "amd").arch or reported_arch
        except InputError:
            return reported_arch

    def _resolve_truncated_name(self, name: str, full_names: Collection[str]) -> Gpu:
        prefix = name.removesuffix(_TRUNCATION_SUFFIX)
        completions = [full_name for full_name in full_names if full_name.startswith(prefix)]
        if len(completions) == 1:
            return self._catalog.resolve_name(completions[0])
        return self._catalog.resolve_truncated_name(prefix, self._is_supported_by_driver)

    def _is_supported_by_driver(self, gpu: Gpu) -> bool:
        """Return False if `gpu` is too new for the driver. An unknown driver supports any GPU."""
        machine = Machine(
            "linux", "", "", nvidia_driver=self._nvidia_driver, cuda_driver=self._cuda_driver
        )
        wheel_index = self._catalog.wheel_index
        cuda_version = drivers.get_native_cuda_version(machine, wheel_index=wheel_index)
        first_toolkit = drivers.get_first_toolkit_version(gpu, wheel_index=wheel_index)
        if not cuda_version or not first_toolkit:
            return True
        newest_toolkit = (cuda_version[0], cuda_version[-1] + _MAX_MINOR_RELEASES_BEFORE_TOOLKIT)
        return parse_version_tuple(first_toolkit) <= newest_toolkit


def _require_identified_rows(
    listings: Sequence[GpuListing],
    gpu_by_row: Mapping[GpuRow, Gpu | None],
    error_by_row: Mapping[GpuRow, InputError],
) -> None:
    """Raise the error of a row, unless another listing identifies as many GPUs of its vendor."""
    for listing in listings:
        for row in listing.rows:
            if row not in error_by_row:
                continue
            identified_counts = (
                sum(gpu.vendor == row.vendor for gpu in map(gpu_by_row.get, other.rows) if gpu)
                for other in listings
            )
            if max(identified_counts) < len(listing.rows):
                raise error_by_row[row]


def _is_truncated(name: str) -> bool:
    return name.endswith(_TRUNCATION_SUFFIX)
