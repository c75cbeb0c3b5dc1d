"""Print raw facts about this interpreter and host, as JSON lines.

Each call into a driver has its own line, so a call that hangs or crashes loses only the later
lines. probe_runner.py defines the format, and probe_parser.py interprets the facts.

This file runs as a single script under the target interpreter, and bootstrap scripts embed it, so
it is limited to Python 3.8 and its standard library.
"""

from __future__ import annotations

import ctypes
import errno
import glob
import itertools
import json
import mmap
import os
import platform
import re
import site
import struct
import sys
import sysconfig

TYPE_CHECKING = False  # Importing typing would take longer than the probe itself.
if TYPE_CHECKING:
    from collections.abc import Iterator

    from accelpick.machine.probe_runner import (
        CudaFacts,
        HipDeviceFacts,
        InterpreterFacts,
        NvidiaDeviceFacts,
        NvmlDeviceFacts,
        PciDeviceFacts,
        ProbeFacts,
        ProbeRequest,
    )

ENVIRONMENT_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "SLURM_JOB_ID",
)
DEVICE_FILE_GLOBS = ("nvidiactl", "nvidia[0-9]*", "kfd", "dri/renderD*", "dxg", "accel*", "vfio/*")
CONTAINER_MARKER_PATHS = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")

# From Linux's auxvec.h.
AT_PLATFORM = 15
AT_BASE_PLATFORM = 24
AT_HWCAP2 = 26
# From cuda.h.
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
# From the Windows SDK.
DIGCF_PRESENT = 2
DIGCF_ALLCLASSES = 4
SPDRP_DEVICEDESC = 0
SPDRP_HARDWAREID = 1
SPDRP_CLASSGUID = 8
GUID_DEVCLASS_DISPLAY = "{4d36e968-e325-11ce-bfc1-08002be10318}"
SEM_FAILCRITICALERRORS = 1
SEM_NOGPFAULTERRORBOX = 2
# From d3dkmthk.h, in microsoft/libdxg.
KMTQAITYPE_PHYSICALADAPTERDEVICEIDS = 31
MAX_ENUM_ADAPTERS = 16


def read_text_or_empty(path: str, max_length: int = 1 << 16) -> str:
    """Return up to `max_length` characters of the file `path`, or "" if it cannot be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read(max_length)
    except OSError:
        return ""


def capture_command_output(*command: str) -> str:
    """Return the stdout and stderr of `command`, or "" if it cannot start or times out."""
    import subprocess  # Slow to import, and most hosts run no command.

    try:
        process = subprocess.run(command, capture_output=True, timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (process.stdout + process.stderr).decode(errors="replace")


def find_executable(name: str, *directories: str) -> str:
    """Return the path of the program `name` in the first of `directories` that has it, or ""."""
    filename = name + ".exe" if os.name == "nt" else name
    paths = (os.path.join(directory, filename) for directory in directories)
    return next(filter(os.path.isfile, paths), "")


def load_library(name: str, *fallback_directories: str) -> tuple[ctypes.CDLL | None, str]:
    """Load the library `name`, and return it with the fallback directory that was needed, or ""."""
    for directory in ("", *fallback_directories):
        try:
            return ctypes.CDLL(os.path.join(directory, name)), directory
        except OSError:
            continue
    return None, ""


def probe_interpreter() -> InterpreterFacts:
    stdlib = sysconfig.get_path("stdlib")
    bundled_directory = os.path.join(stdlib, "ensurepip/_bundled")
    wheel_directory = sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled_directory
    return {
        "executable": sys.executable,
        "implementation": sys.implementation.name,
        "version": ".".join(map(str, sys.version_info[:3])),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "build_platform": sysconfig.get_platform(),
        "bits": struct.calcsize("P") * 8,
        "prefix": sys.prefix,
        "is_venv": sys.prefix != sys.base_prefix,
        "include": sysconfig.get_path("include"),
        "scripts": sysconfig.get_path("scripts"),
        "data": sysconfig.get_path("data"),
        "site_packages": [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")],
        "isolated_search_path": sys.path,
        "has_user_site": os.path.isdir(site.getusersitepackages() or ""),
        "externally_managed": os.path.exists(os.path.join(stdlib, "EXTERNALLY-MANAGED")),
        "pip_wheels": sorted(glob.glob(os.path.join(glob.escape(wheel_directory), "pip-*.whl"))),
    }


def probe_linux(root: str, request: ProbeRequest) -> ProbeFacts:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.getauxval.restype = ctypes.c_ulong
    kfd_paths = glob.glob(root + "/sys/class/kfd/kfd/topology/nodes/*/properties")
    kfd_paths.sort(key=lambda path: (len(path), path))  # Node 10 comes after node 9.
    return {
        "libc": probe_libc_version(root),
        "hwcap2": libc.getauxval(AT_HWCAP2),
        "at_platform": read_auxiliary_string(libc, AT_PLATFORM),
        "at_base_platform": read_auxiliary_string(libc, AT_BASE_PLATFORM),
        "cpu_flags": probe_linux_cpu_flags(root, libc, request),
        "pci": list_linux_pci_devices(root, request["pci_vendor_ids"]),
        "devices": probe_device_files(root, libc),
        "kfd": [read_text_or_empty(path) for path in kfd_paths],
        "rocm": probe_rocm_version(root, request),
        "nvidia_module": (
            read_text_or_empty(root + "/sys/module/nvidia/version")
            or read_text_or_empty(root + "/proc/driver/nvidia/version")
        ),
        "wsl_libcuda": os.path.exists(f"{root}{request['wsl_library_directory']}/libcuda.so.1"),
        "tegra": read_text_or_empty(root + "/etc/nv_tegra_release"),
        "container": is_in_container(root),
        "slurm": bool(find_executable("sbatch", *os.get_exec_path())),
    }


def probe_rocm_version(root: str, request: ProbeRequest) -> str:
    """Return the version file of the system's ROCm, or "". Of several, the newest is used."""
    directory = os.environ.get("ROCM_PATH") or root + request["rocm_directory"]
    for pattern in request["rocm_version_files"]:
        paths = glob.glob(os.path.join(glob.escape(directory), pattern))
        if versions := list(filter(None, map(read_text_or_empty, paths))):
            return max(versions, key=parse_numbers)
    return ""


def parse_numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", text)]


def probe_libc_version(root: str) -> str:
    """Return glibc's version string, or else the banner of musl's dynamic loader."""
    try:
        glibc_version = os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        glibc_version = None
    if glibc_version:
        return glibc_version
    return "".join(map(capture_command_output, glob.glob(root + "/lib/ld-musl-*.so.1")))


def read_auxiliary_string(libc: ctypes.CDLL, key: int) -> str:
    """Return the string entry `key` of the process's auxiliary vector, or "" if there is none."""
    address = libc.getauxval(key)
    return ctypes.string_at(address).decode() if address else ""


def probe_linux_cpu_flags(root: str, libc: ctypes.CDLL, request: ProbeRequest) -> list[str] | None:
    """Return the requested x86 flags that every available source reports, or None without one.

    Under emulation /proc/cpuinfo describes the host, so glibc 2.33 or later is queried as well.
    """
    flag_sets = []
    for line in read_text_or_empty(root + "/proc/cpuinfo").splitlines():
        if line.startswith("flags"):
            flag_sets.append(set(line.split()))
            break
    if get_leaf := getattr(libc, "__x86_get_cpuid_feature_leaf", None):
        # A leaf holds its four CPUID registers, followed by the usable bits of each.
        get_leaf.restype = ctypes.POINTER(ctypes.c_uint * 8)
        registers_by_leaf = {1: get_leaf(0).contents, 7: get_leaf(1).contents}
        cpuid_flags = set()
        for flag, sources in request["x86_flags"].items():
            leaf, register, bit = sources["cpuid"]
            if registers_by_leaf[leaf][register] >> bit & 1:
                cpuid_flags.add(flag)
        flag_sets.append(cpuid_flags)
    if not flag_sets:
        return None
    return [flag for flag in request["x86_flags"] if all(flag in flags for flags in flag_sets)]


def list_linux_pci_devices(root: str, vendor_ids: list[str]) -> list[PciDeviceFacts] | None:
    """Return the PCI devices whose vendor is in `vendor_ids`, or None if the bus is not visible."""
    directories = sorted(glob.glob(root + "/sys/bus/pci/devices/*.0"))
    if not directories:
        return None
    devices: list[PciDeviceFacts] = []
    for directory in directories:
        vendor_id = read_text_or_empty(directory + "/vendor")[2:6]  # Without the "0x".
        if vendor_id not in vendor_ids:
            continue
        device_id = read_text_or_empty(directory + "/device").strip()[2:]
        class_id = read_text_or_empty(directory + "/class").strip()[2:]
        link = directory + "/driver"
        devices.append(
            {
                "id": f"{vendor_id}:{device_id}:{class_id}",
                "driver": os.path.basename(os.readlink(link)) if os.path.islink(link) else "",
                "render_nodes": list(map(os.path.basename, glob.glob(directory + "/drm/renderD*"))),
            }
        )
    return devices


def probe_device_files(root: str, libc: ctypes.CDLL) -> dict[str, str]:
    """Return the state of each accelerator's device file, by path.

    A file is "open" to this process, "forbidden" by its permissions, or "cgroup-denied".
    """
    states = {}
    for pattern in DEVICE_FILE_GLOBS:
        for path in glob.glob(f"{root}/dev/{pattern}"):
            if libc.access(os.fsencode(path), os.R_OK | os.W_OK) == 0:
                state = "open"
            elif ctypes.get_errno() == errno.EPERM:
                state = "cgroup-denied"
            else:
                state = "forbidden"
            states[path[len(root) :]] = state
    return states


def is_in_container(root: str) -> bool:
    if any(os.path.exists(root + path) for path in CONTAINER_MARKER_PATHS):
        return True
    mounts = read_text_or_empty(root + "/proc/mounts", 1 << 12).splitlines()
    return any(mount.split()[1:3] == ["/", "overlay"] for mount in mounts)


def probe_macos(root: str, request: ProbeRequest) -> ProbeFacts:
    """Run sysctl, because macOS reports an old version to a Python built with an old SDK."""
    flag_by_key = {
        sources["macos"]: flag
        for flag, sources in request["x86_flags"].items()
        if "macos" in sources
    }
    output = capture_command_output(
        root + "/usr/sbin/sysctl",
        "-i",
        "machdep.cpu.brand_string",
        "kern.osproductversion",
        "hw.optional.arm64",
        "sysctl.proc_translated",
        *flag_by_key,
    )
    values = dict(line.split(": ", 1) for line in output.splitlines() if ": " in line)
    cpu_flags = None
    if flag_by_key.keys() & values.keys():
        cpu_flags = [flag for key, flag in flag_by_key.items() if values.get(key) == "1"]
    return {"sysctl": values, "cpu_flags": cpu_flags}


def probe_windows(request: ProbeRequest) -> ProbeFacts:
    kernel32 = ctypes.CDLL("kernel32.dll")
    # A driver that crashes must not open a dialog.
    kernel32.SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX)
    cpu_flags = [
        flag
        for flag, sources in request["x86_flags"].items()
        if "windows" in sources and kernel32.IsProcessorFeaturePresent(sources["windows"])
    ]
    # Before Windows 10 2004, every flag is reported as absent.
    return {"cpu_flags": cpu_flags or None, "pci": list_windows_gpu_candidates(request)}


def list_windows_gpu_candidates(request: ProbeRequest) -> list[PciDeviceFacts]:
    """Return the PCI devices, and the display adapters of an Arm SoC, which ACPI enumerates."""
    devices: list[PciDeviceFacts] = []
    for hardware_ids, name, _ in iter_windows_devices("PCI"):
        if match := re.search(r"ven_(\w{4})&dev_(\w{4})&cc_(\w+)", hardware_ids):
            devices.append({"id": ":".join(match.groups()), "name": name})
    for hardware_ids, name, class_guid in iter_windows_devices("ACPI"):
        match = re.search(r"acpi\\(?:ven_)?([a-z]{4})(?:&dev_)?([0-9a-f]{4})", hardware_ids)
        if match and match[1] in request["acpi_vendor_ids"] and class_guid == GUID_DEVCLASS_DISPLAY:
            vendor_id = request["acpi_vendor_ids"][match[1]]
            devices.append({"id": f"{vendor_id}:{match[2]}:03", "name": name})
    return devices


def iter_windows_devices(enumerator: str) -> Iterator[tuple[str, str, str]]:
    """Yield the hardware IDs, name and class of each present device, with or without a driver."""
    setupapi = ctypes.CDLL("setupapi.dll")
    setupapi.SetupDiGetClassDevsW.restype = ctypes.c_void_p
    device_set = ctypes.c_void_p(
        setupapi.SetupDiGetClassDevsW(None, enumerator, None, DIGCF_PRESENT | DIGCF_ALLCLASSES)
    )
    size = struct.calcsize("24xP")  # An SP_DEVINFO_DATA, which starts with its own size.
    device_info = ctypes.create_string_buffer(struct.pack("I", size), size)

    def read_property(key: int) -> str:
        buffer = ctypes.create_unicode_buffer(2048)
        setupapi.SetupDiGetDeviceRegistryPropertyW(
            device_set, device_info, key, None, buffer, 4096, None
        )
        return "".join(buffer[:]).rstrip("\0")

    index = 0
    while setupapi.SetupDiEnumDeviceInfo(device_set, index, device_info):
        hardware_ids = read_property(SPDRP_HARDWAREID).lower()
        yield hardware_ids, read_property(SPDRP_DEVICEDESC), read_property(SPDRP_CLASSGUID).lower()
        index += 1


def probe_hip_devices(system_directory: str) -> list[HipDeviceFacts]:
    """Return the GPUs that the newest HIP runtime of AMD's Windows driver lists."""
    paths = glob.glob(os.path.join(glob.escape(system_directory), "amdhip64*.dll"))
    hip = load_library(max(paths, key=parse_numbers))[0] if paths else None
    if hip is None or not hasattr(hip, "hipGetDeviceProperties"):
        return []
    device_count = ctypes.c_int()
    if hip.hipGetDeviceCount(ctypes.byref(device_count)):
        return []
    devices: list[HipDeviceFacts] = []
    for index in range(device_count.value):
        # A hipDeviceProp_t starts with the name. The offset of gcnArchName depends on the release.
        properties = ctypes.create_string_buffer(8192)
        if hip.hipGetDeviceProperties(properties, index):
            continue
        if match := re.search(rb"gfx[0-9a-f]{3,4}(?=[:\0])", properties.raw[256:]):
            name = properties.value.decode(errors="replace")
            devices.append({"name": name, "arch": match[0].decode()})
    return devices


def list_wsl_adapters(library_directory: str) -> list[PciDeviceFacts] | None:
    """Return the GPUs that Windows shares with WSL2, or None if libdxcore cannot list them.

    WSL2's own PCI bus shows each GPU as a device of Microsoft's.
    """
    dxcore, _ = load_library("libdxcore.so", library_directory)
    if dxcore is None or not hasattr(dxcore, "D3DKMTEnumAdapters2"):
        return None
    # Each D3DKMT_ADAPTERINFO has five 32-bit words, of which the first is the handle.
    adapters = (ctypes.c_uint32 * 5 * MAX_ENUM_ADAPTERS)()
    enumeration = pack_structure("IP", MAX_ENUM_ADAPTERS, ctypes.addressof(adapters))
    if dxcore.D3DKMTEnumAdapters2(enumeration) < 0:
        return None
    devices: list[PciDeviceFacts] = []
    for adapter in adapters[: struct.unpack_from("I", enumeration)[0]]:
        # A D3DKMT_QUERY_DEVICE_IDS: the adapter's index, its vendor ID, its device ID and others.
        ids = (ctypes.c_uint32 * 7)()
        query_type = KMTQAITYPE_PHYSICALADAPTERDEVICEIDS
        query = pack_structure(
            "IIPI0P", adapter[0], query_type, ctypes.addressof(ids), ctypes.sizeof(ids)
        )
        if dxcore.D3DKMTQueryAdapterInfo(query) >= 0:
            devices.append({"id": f"{ids[1]:04x}:{ids[2]:04x}:03"})
    return devices


def pack_structure(layout: str, *values: int) -> ctypes.Array[ctypes.c_char]:
    """Return a writable C structure that has `values` in the `struct` format `layout`."""
    return ctypes.create_string_buffer(struct.pack(layout, *values), struct.calcsize(layout))


def find_nvcc() -> str | None:
    """Return the path of the nvcc that a source build would use, or "" if there is none."""
    cuda_homes = [os.environ.get("CUDA_HOME", ""), os.environ.get("CUDA_PATH", "")]
    directories = [os.path.join(cuda_home, "bin") for cuda_home in cuda_homes if cuda_home]
    return find_executable("nvcc", *directories, *os.get_exec_path(), "/usr/local/cuda/bin")


def probe_toolkit() -> str:
    """Return the version file of nvcc's toolkit, or else the output of `nvcc --version`."""
    nvcc = find_nvcc()
    if not nvcc:
        return ""
    cuda_home = os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
    version_file = read_text_or_empty(os.path.join(cuda_home, "version.json"))
    return version_file or capture_command_output(nvcc, "--version")


def find_mapped_path(name: str) -> str:
    """Return the path of the loaded library whose file name starts with `name`, or ""."""
    mappings = read_text_or_empty("/proc/self/maps", 1 << 20).splitlines()
    return next((line[line.index("/") :] for line in mappings if "/" + name in line), "")


def probe_libstdcxx() -> str:
    """Return the newest GLIBCXX version of the libstdc++ that this interpreter loads, or "".

    The dynamic loader selects the copy, so LD_LIBRARY_PATH and a conda Python's RPATH apply.
    """
    load_library("libstdc++.so.6")
    try:
        with open(find_mapped_path("libstdc++.so.6"), "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return ""
    with data:
        # The names are in one string table. Debug information can make the file ten times larger.
        start = max(data.find(b"GLIBCXX_3.4"), 0)
        numbers = re.findall(rb"GLIBCXX_3\.4\.(\d+)\0", data[start : start + (1 << 20)])
    return f"3.4.{max(map(int, numbers))}" if numbers else ""


def probe_cuda(fallback_directories: list[str]) -> CudaFacts:
    """Query libcuda, which like the frameworks applies CUDA_VISIBLE_DEVICES."""
    filename = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    libcuda, fallback_directory = load_library(filename, *fallback_directories)
    if libcuda is None:
        return {}
    path = find_mapped_path("libcuda.so")
    device_count = ctypes.c_int()
    status = libcuda.cuInit(0) or libcuda.cuDeviceGetCount(ctypes.byref(device_count))
    version = ctypes.c_int()
    libcuda.cuDriverGetVersion(ctypes.byref(version))
    devices = []
    for index in range(device_count.value):
        if status:
            break
        status, device = probe_cuda_device(libcuda, index)
        devices.append(device)
    return {
        "status": status,
        "version": version.value,
        "devices": [] if status else devices,
        "path": path,
        "fallback_directory": fallback_directory,
    }


def probe_cuda_device(libcuda: ctypes.CDLL, index: int) -> tuple[int, NvidiaDeviceFacts]:
    """Return the first CUresult that is an error, or 0, and the facts of device `index`."""
    handle, major, minor = (ctypes.c_int() for _ in range(3))
    name = ctypes.create_string_buffer(256)
    get_attribute = libcuda.cuDeviceGetAttribute
    status = (
        libcuda.cuDeviceGet(ctypes.byref(handle), index)
        or libcuda.cuDeviceGetName(name, len(name), handle)
        or get_attribute(ctypes.byref(major), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
        or get_attribute(ctypes.byref(minor), CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
    )
    decoded_name = name.value.decode(errors="replace")
    return status, {"name": decoded_name, "major": major.value, "minor": minor.value}


def probe_nvml(fallback_directories: list[str]) -> Iterator[ProbeFacts]:
    """Yield the driver's version, and then every GPU, including those that CUDA does not list."""
    filename = "nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"
    nvml, _ = load_library(filename, *fallback_directories)
    if nvml is None:
        return
    status = nvml.nvmlInit_v2()
    version = ctypes.create_string_buffer(96)
    if status == 0:
        nvml.nvmlSystemGetDriverVersion(version, 80)
    yield {"nvml": {"status": status, "driver": version.value.decode(errors="replace")}}

    devices = []
    device_count = ctypes.c_uint()
    if status == 0 and nvml.nvmlDeviceGetCount_v2(ctypes.byref(device_count)) == 0:
        for index in range(device_count.value):
            if device := probe_nvml_device(nvml, index):
                devices.append(device)
    yield {"nvml_devices": devices}


def probe_nvml_device(nvml: ctypes.CDLL, index: int) -> NvmlDeviceFacts | None:
    """Return the facts of device `index`, or None if NVML cannot read them."""
    handle = ctypes.c_void_p()
    name = ctypes.create_string_buffer(96)
    major, minor, mig_mode, pending_mig_mode = (ctypes.c_int() for _ in range(4))
    if (
        nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        or nvml.nvmlDeviceGetName(handle, name, len(name))
        or nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
    ):
        return None
    if hasattr(nvml, "nvmlDeviceGetMigMode"):
        nvml.nvmlDeviceGetMigMode(handle, ctypes.byref(mig_mode), ctypes.byref(pending_mig_mode))
    return {
        "name": name.value.decode(errors="replace"),
        "major": major.value,
        "minor": minor.value,
        "is_mig_enabled": bool(mig_mode.value),
    }


def list_nvidia_library_directories(root: str, request: ProbeRequest) -> list[str]:
    """Return the directories that may hold NVIDIA's libraries outside the loader's search path."""
    if os.name == "nt":
        return [os.path.expandvars(r"%ProgramFiles%\NVIDIA Corporation\NVSMI")]
    directories = [request["wsl_library_directory"], *request["nvidia_library_directories"]]
    return [root + directory for directory in directories]


def iter_probe_stages(root: str, request: ProbeRequest) -> Iterator[ProbeFacts]:
    """Yield the facts of each stage. The first stage loads no driver."""
    system = platform.system()
    facts: ProbeFacts = {
        "system": system,
        "machine": platform.machine(),
        "kernel": platform.release(),
        "variables": {
            name: os.environ[name] for name in ENVIRONMENT_VARIABLES if name in os.environ
        },
        "python": probe_interpreter(),
    }
    if request["only_python"]:
        yield facts
        return
    if os.name == "nt":
        facts.update(probe_windows(request))
    else:
        import resource

        # A driver that crashes must not leave a core dump.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if system == "Linux":
            facts.update(probe_linux(root, request))
        elif system == "Darwin":
            facts.update(probe_macos(root, request))
    yield facts

    library_directories = list_nvidia_library_directories(root, request)
    yield {"cuda": probe_cuda(library_directories)}
    if "/dev/dxg" in facts.get("devices", {}):
        yield {"wsl_adapters": list_wsl_adapters(root + request["wsl_library_directory"])}
    yield {"toolkit": probe_toolkit()}
    if system == "Linux":
        yield {"libstdcxx": probe_libstdcxx()}
    if system == "Linux" and glob.glob(root + "/dev/dri/renderD*"):
        intel_runtime, _ = load_library(request["intel_runtime_library"])
        yield {"intel_runtime": intel_runtime is not None}
    yield from probe_nvml(library_directories)
    if os.name == "nt" and has_unidentified_amd_gpu(facts, request):
        yield {"hip_devices": probe_hip_devices(os.path.expandvars(r"%SystemRoot%\System32"))}


def has_unidentified_amd_gpu(facts: ProbeFacts, request: ProbeRequest) -> bool:
    """Return True if only AMD's driver, which is slow to load, can tell the target of a GPU."""
    return any(
        re.match("1002:....:03", device["id"])
        and not re.match(request["known_pci_pattern"], device["id"])
        for device in facts.get("pci") or ()
    )


def main(root: str, request_json: str) -> None:
    """Print the facts that `request_json` requests. `root` is prepended to system paths."""
    request: ProbeRequest = json.loads(request_json)
    for facts in itertools.chain(iter_probe_stages(root, request), [{"done": True}]):
        # Start a new line, in case a driver has printed an unterminated one.
        print("\n" + request["line_prefix"] + json.dumps(facts), flush=True)
    os._exit(0)  # Skip the normal shutdown, because unloading a driver can hang too.


if __name__ == "__main__":
    main(*sys.argv[1:3])
