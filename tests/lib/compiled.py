"""Small shared libraries, and files with only the layout of compiled GPU code."""

import struct
import subprocess
import zlib
from pathlib import Path

from helpers import require_program

from accelpick.binaries.fatbin import zstd

LINUX = "py3-none-manylinux_2_28_x86_64"


def create_fatbin_entry(kind, target, isa=(0, 0), payload=b"\0" * 16, header_size=64):
    flags = {"a": 1 << 20, "f": 1 << 21}.get(target[-1], 0)
    arch = int(target.rstrip("af"))
    fields = struct.pack(
        "<HHIQ8xHHI8xQ", kind, 0x101, header_size, len(payload), isa[1], isa[0], arch, flags
    )
    return fields.ljust(header_size, b"\0") + payload


def create_fatbin(sass="", ptx="", isa=(8, 7), payload=b"\0" * 16):
    body = b"".join(create_fatbin_entry(2, target, payload=payload) for target in sass.split())
    body += b"".join(create_fatbin_entry(1, target, isa, header_size=80) for target in ptx.split())
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def create_offload_bundle(gfx, compression_method=None):
    names = [b"host-x86_64-unknown-linux--"]
    names += [f"hipv4-amdgcn-amd-amdhsa--gfx{target}".encode() for target in gfx.split()]
    data = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names))
    data += b"".join(struct.pack("<QQQ", 0, 0, len(name)) + name for name in names)
    if compression_method is None:
        return data
    body = (zlib, zstd)[compression_method].compress(data)
    return (
        b"CCOB" + struct.pack("<HHQQQ", 3, compression_method, len(body) + 32, len(data), 0) + body
    )


def create_elf_library(*parts):
    """An ELF file without sections."""
    header_size = struct.pack("<HHIQQQIHHHHHH", 3, 62, 1, 0, 0, 0, 0, 64, 56, 0, 64, 0, 0)
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header_size + b"".join(parts)


def create_torch_files(cuda, sass):
    return {
        "torch/version.py": f"debug = False\ncuda = {cuda!r}\nhip = None\n",
        "torch/lib/libtorch_cuda.so": create_elf_library(create_fatbin(sass)),
    }


def create_cudnn_files(sass):
    return {"nvidia/cudnn/lib/libcudnn_ops.so.9": create_elf_library(create_fatbin(sass))}


def create_onnxruntime_files(cuda, sass, ptx=""):
    return {
        "onnxruntime/capi/build_and_package_info.py": f"cuda_version = {cuda!r}\n",
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": create_elf_library(
            create_fatbin(sass, ptx, (9, 0))
        ),
    }


def compile_library(path, source="int x;", *flags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    command = [
        require_program("cc"),
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-xnone",
        "-o",
        path,
        "-Wl,--no-as-needed",
        *flags,
    ]
    subprocess.run(command, input=source.encode(), check=True)
    return Path(path).read_bytes()


def create_linked_library(
    code=b"", needs=(), imports=(), exports=(), strings=(), versions=(), x86_level=0
):
    """An ELF library with the sections that state what it needs, and with the GPU `code`."""
    names = [*needs, *imports, *exports, *versions]
    string_table = b"\0" + b"".join(name.encode() + b"\0" for name in names)

    def get_offset(name):
        return string_table.index(b"\0" + name.encode() + b"\0") + 1

    symbols = bytes(24)
    for name in (*imports, *exports):
        symbols += struct.pack("<IBxH16x", get_offset(name), 0x12, int(name in exports))
    dynamic = b"".join(struct.pack("<qQ", 1, get_offset(name)) for name in needs) + bytes(16)
    requirements = b"".join(
        struct.pack("<HHIIIIHHII", 1, 1, 0, 16, 32, 0, 0, 2, get_offset(name), 0)
        for name in versions
    )
    level_mask = 1 << x86_level >> 1
    note = struct.pack("<III4sIII4x", 4, 16, 5, b"GNU", 0xC0008002, 4, level_mask)
    # The name, type, content, linked section, info and entry size of each section.
    sections = [
        (".dynstr", 3, string_table, 0, 0, 0),
        (".dynsym", 11, symbols, 1, 0, 24),
        (".dynamic", 6, dynamic, 1, 0, 16),
        (".gnu.version_r", 0x6FFFFFFE, requirements, 1, len(versions), 0),
        (".rodata", 1, b"".join(text.encode() + b"\0" for text in strings), 0, 0, 0),
        (".note.gnu.property", 7, note, 0, 0, 0),
        (".nv_fatbin", 1, code, 0, 0, 0),
    ]
    section_names = b"\0" + b"".join(section[0].encode() + b"\0" for section in sections)
    sections.append(("", 3, section_names, 0, 0, 0))
    body, headers = b"", bytes(64)
    for name, kind, content, link, info, entry_size in sections:
        name_offset = section_names.index(name.encode() + b"\0")
        fields = (name_offset, kind, 0, 0, 64 + len(body), len(content), link, info, 8, entry_size)
        headers += struct.pack("<IIQQQQIIQQ", *fields)
        body += content + bytes(-len(content) % 8)
    count = len(sections) + 1
    header = struct.pack(
        "<HHIQQQIHHHHHH", 3, 62, 1, 0, 0, 64 + len(body), 0, 64, 56, 0, 64, count, count - 1
    )
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + header + body + headers


def create_windows_library(code=b"", imports=(), strings=()):
    """A PE library with one section. `imports` has pairs of a DLL and a symbol."""
    address = 0x1000
    table_size = 20 * (len(imports) + 1)
    descriptors, data = b"", b""
    for library, symbol in imports:
        thunk_address = address + table_size + len(data)
        entry = struct.pack("<QQH", thunk_address + 16, 0, 0) + symbol.encode() + b"\0"
        name_address = thunk_address + len(entry)
        descriptors += struct.pack("<5I", thunk_address, 0, 0, name_address, thunk_address)
        data += entry + library.encode() + b"\0"
    text = b"".join(b"\0" + text.encode() + b"\0" for text in strings)
    content = descriptors + bytes(20) + data + text + code
    optional_header = struct.pack(
        "<H22xQII16xII44xI", 0x20B, 1 << 32, address, 512, 1 << 20, 512, 16
    )
    optional_header += struct.pack("<8xII112x", address, table_size)
    headers = b"MZ".ljust(60, b"\0") + struct.pack("<I4sHH12xHH", 64, b"PE", 0x8664, 1, 240, 0x2022)
    headers += optional_header
    headers += struct.pack("<8sIIII16x", b".rdata", len(content), address, len(content), 512)
    return headers.ljust(512, b"\0") + content
