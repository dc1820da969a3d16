"""Makes a Device from a driver's answers, whether this process, the agent or `selftest --describe` asked for them."""

import re
import struct
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from kreg.core.device import Device

C_FOLDER = Path(__file__).parent / "c"
_VENDORS = {"nvidia": "nvidia", "advanced micro": "amd", "amd": "amd", "intel": "intel", "qualcomm": "qualcomm"}
_VENDORS |= {"apple": "apple", "arm": "arm"}
# Mesa and clvk are the vendor of every GPU that they drive, so the device's name is searched too.
_FAMILIES = {
    "mali": r"mali|immortalis",
    "adreno": r"adreno|qualcomm|^fd\d",
    "powervr": r"powervr|imagination",
    "videocore": r"videocore|v3d",
    "vivante": r"vivante|verisilicon",
    "apple": r"apple",
    "nvidia": r"nvidia",
    "amd": r"\bamd\b|radeon",
    "intel": r"intel",
}
_DOT_PRODUCTS = {
    "cl_khr_integer_dot_product": "khr",
    "cl_arm_integer_dot_product_int8": "arm",
    "cl_qcom_dot_product8": "qcom",
}
_VECTOR_WIDTHS = {"avx512": 16, "avx2": 8, "neon": 4}
_FIRST_SM_WITH_DP4A = 61
_NEVER_EMPTY = ("arch", "vector_width", "global_memory")  # an empty answer to these gives way to what is worked out
_READERS: dict[str, Callable[[bytes, int], Any]] = {
    "TEXT": lambda data, _: data.partition(b"\0")[0].decode(errors="replace"),
    "NUMBER": lambda data, _: int.from_bytes(data, "little"),
    "FLAG": lambda data, bit: bool(int.from_bytes(data, "little") & bit),
    "SIZES": lambda data, _: [size for (size,) in struct.iter_unpack("N", data)],
    "VERSIONS": lambda data, _: [version for (version,) in struct.iter_unpack("I64x", data)],
}


@cache
def _queries() -> list[tuple[str, str, str, str]]:
    return re.findall(r"^QUERY\((\w+), (\w+), (\w+), (\d+)\)", (C_FOLDER / "queries.h").read_text(), re.MULTILINE)


def answers_from(ask: Callable[[int], bytes | None]) -> dict[str, Any]:
    """`ask` is clGetDeviceInfo, and gives None for a query that the driver refuses."""
    raw = ((name, ask(int(code, 16)), kind, int(bit)) for name, code, kind, bit in _queries())
    return {name: _READERS[kind](data, bit) for name, data, kind, bit in raw if data is not None}


def device_from(answers: Mapping[str, Any]) -> Device:
    """An answer with the name of a Device's field is that field, and the other fields are worked out.

    Raises msgspec.ValidationError if one is missing or has the wrong type.
    """
    given = msgspec.convert(answers, _Answers)
    listed = given.extensions.split() if isinstance(given.extensions, str) else given.extensions
    extensions = (*sorted(name for name in listed if name[:4] != "cpu_"), *(n for n in listed if n[:4] == "cpu_"))
    name, maker = " ".join(given.name.split()), given.vendor.lower()
    vendor = next((short for word, short in _VENDORS.items() if word in maker), maker)
    is_cuda = "cl_nv_device_attribute_query" in extensions and "nvidia" in given.platform.lower()
    sm = 10 * given.nvidia_major + given.nvidia_minor if is_cuda else 0
    embedded = given.profile == "EMBEDDED_PROFILE"
    dot_products = (short for extension, short in _DOT_PRODUCTS.items() if extension in extensions)
    derived = {
        "arch": f"sm_{sm}" if sm else given.arch,
        "sm": sm,
        "global_memory": answers.get("max_buffer"),  # Mesa says 0 where it cannot read /proc
        "vector_width": _VECTOR_WIDTHS.get(given.arch, given.native_vector_width or 1),
        "family": _family(f"{name} {vendor}") if given.kind == "gpu" else "",
        "opencl_c": _language_version(given),
        "embedded": embedded,
        "alignment": given.alignment_bits // 8,
        "int64": not embedded or "cles_khr_int64" in extensions,
        "double": "cl_khr_fp64" in extensions,
        "half": "cl_khr_fp16" in extensions,
        "sub_groups": given.max_sub_groups > 0 or not {"cl_khr_subgroups", "cl_intel_subgroups"}.isdisjoint(extensions),
        "dot_product": next(dot_products, "nvidia" if sm >= _FIRST_SM_WITH_DP4A else ""),
    }
    tidied = {"name": name, "platform": given.platform.strip(), "driver": given.driver.strip(), "vendor": vendor}
    stated = {field: value for field, value in answers.items() if value or field not in _NEVER_EMPTY}
    return msgspec.convert(derived | stated | tidied | {"extensions": extensions}, Device)


class _Answers(msgspec.Struct):
    """Those that fields are worked out from."""

    name: str
    platform: str
    kind: str
    driver: str = ""
    vendor: str = ""
    arch: str = ""
    extensions: str | tuple[str, ...] = ()
    profile: str = "FULL_PROFILE"
    c_version: str = ""
    c_versions: tuple[int, ...] = ()
    native_vector_width: int = 1
    alignment_bits: int = 1024
    max_sub_groups: int = 0
    nvidia_major: int = 0
    nvidia_minor: int = 0


def _family(text: str) -> str:
    return next((family for family, pattern in _FAMILIES.items() if re.search(pattern, text, re.IGNORECASE)), "")


def _language_version(given: _Answers) -> int:
    """A 3.0 driver may name 1.2 as its version, and list 3.0 among the packed ones."""
    named = [(int(major), int(minor)) for major, minor in re.findall(r"C (\d)\.(\d)", given.c_version)]
    packed = [(version >> 22, version >> 12 & 1023) for version in given.c_versions]
    return max((100 * major + 10 * minor for major, minor in named + packed), default=120)
