#!/usr/bin/env python3
"""Prints io/text/unicode_table.inc. Needs `pip install unicodedata2==16.0.0`."""

import sys
from itertools import groupby

import unicodedata2

# What the reference encoder's regex engine knows. Another version would change token ids.
VERSION = "16.0.0"
# The values of dsv4_char_class in io/text/unicode.h.
OTHER, SPACE = 0, 5
CLASS_OF_CATEGORY = {"L": 1, "M": 2, "N": 3, "P": 4, "S": 4}


def class_of(code: int) -> int:
    major = unicodedata2.category(chr(code))[0]
    if major == "Z" or chr(code) in "\t\n\v\f\r\x85":  # together, the White_Space property
        return SPACE
    return CLASS_OF_CATEGORY.get(major, OTHER)


def print_array(declaration: str, items: list[str], per_line: int) -> None:
    print(f"\nstatic const {declaration} = {{")
    for start in range(0, len(items), per_line):
        print("    " + ", ".join(items[start : start + per_line]) + ",")
    print("};")


def main() -> None:
    if unicodedata2.unidata_version != VERSION:
        sys.exit(f"unicodedata2 has Unicode {unicodedata2.unidata_version}, not {VERSION}")
    runs = groupby(range(sys.maxunicode + 1), class_of)
    print(f"/* Character classes of Unicode {VERSION}, written by scripts/make_unicode_table.py.")
    print(
        " * In RUNS, the last hex digit is a class and the rest is the run's first code point. */"
    )
    print("/* clang-format off */")
    print_array("uint8_t ASCII[128]", [str(class_of(code)) for code in range(128)], 32)
    print_array("uint32_t RUNS[]", [f"0x{next(codes):05x}{kind:x}" for kind, codes in runs], 9)


if __name__ == "__main__":
    main()
