"""Tool output for fictional machines, in each tool's real layout."""


def format_nvidia_smi(
    *names, driver="550.54.15", cuda="12.4", tool=None, windows=False, labels=("Driver", "CUDA")
):
    mode, heading = ("WDDM", "Driver-Model") if windows else ("Off", "Persistence-M")
    separator = "+" + "-" * 88 + "+"
    lines = [
        separator,
        f"| NVIDIA-SMI {tool or driver:<20} {labels[0]} Version: {driver:<14} {labels[1]} Version: {cuda:<8} |",
        f"| GPU  Name  {heading:>28} | Bus-Id          Disp.A | Volatile Uncorr. ECC |",
    ]
    for index, name in enumerate(names):
        lines.append(
            f"| {index:3}  {name:<28} {mode:>4}  |   00000000:{index:02X}:00.0 Off |     0 |"
        )
        lines += [
            "| N/A   31C    P0      40W /  250W |    4MiB /  16384MiB |    0%   Default |",
            separator,
        ]
    lines += [
        "| Processes:  |",
        "|    0   N/A  N/A      4242      C   python      310MiB |",
        separator,
    ]
    return "\n".join([*lines, ""])


def format_collect_env(**overrides):
    fields = {
        "PyTorch version": "2.5.1+cu124",
        "CUDA used to build PyTorch": "12.4",
        "OS": "Rocky Linux 9.4 (Blue Onyx) (x86_64)",
        "Libc version": "glibc-2.34",
        "Python version": "3.11.9 (main, Apr  6 2024, 17:59:24) [GCC 11.4.1] (64-bit runtime)",
        "Python platform": "Linux-5.14.0-427.el9.x86_64-x86_64-with-glibc2.34",
        "Is CUDA available": "False",
        "CUDA runtime version": "Could not collect",
        "GPU models and configuration": "Could not collect",
        "Nvidia driver version": "Could not collect",
        "CPU": "",
    }
    for key_prefix, value in overrides.items():
        fields[next(key for key in fields if key.startswith(key_prefix.replace("_", " ")))] = value
    return "".join(f"{key}: {value}\n" for key, value in fields.items())


def format_jax_report(
    device="cpu-1, 1", system="Linux", release="6.5.0", version="#1 SMP", machine="x86_64"
):
    return (
        "jax:    0.6.2\njaxlib: 0.6.2\npython: 3.12.3 (main) [GCC 13.2.0]\n"
        f'device info: {device} local devices"\nprocess_count: 1\n'
        f"platform: uname_result(system='{system}', node='n', release='{release}', version='{version}', machine='{machine}')\n"
    )


def format_lscpu(extra_flags="", labels=("Architecture", "Flags")):
    flags = f"fpu vme de pse tsc sse sse2 lm ssse3 sse4_1 sse4_2 popcnt {extra_flags}"
    return f"{labels[0]}:        x86_64\nModel name:   A CPU\n{labels[1]}:     {flags}\nL1d cache:  32K\n"


def format_rocminfo(*agents):
    text = (
        "ROCk module is loaded\nAgent 1\n  Name:  A CPU with Radeon Graphics\n  Device Type:  CPU\n"
    )
    for number, (arch, name, chip) in enumerate(agents, 2):
        text += (
            f"*******\nAgent {number}\n*******\n  Name:     {arch}\n  Marketing Name:   {name}\n"
        )
        text += (
            f"  Vendor Name:  AMD\n  Chip ID:   {chip}({chip:#x})\n"
            if chip
            else "  Vendor Name:  AMD\n"
        )
        text += f"  ISA Info:\n    ISA 1\n      Name:    amdgcn-amd-amdhsa--{arch}\n"
    return text
