"""The filter for each architecture, including the one that this machine cannot run."""

import errno
import os
import random
import re
import struct
import subprocess
import sys

import pytest

from invocant.sandbox.confine import seccomp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
ALLOW, ERRNO = 0x7FFF0000, 0x50000


@pytest.fixture(params=seccomp.ARCHITECTURES)
def machine(request, monkeypatch):
    monkeypatch.setattr(seccomp, "MACHINE", request.param)
    monkeypatch.setattr(seccomp, "syscalls", seccomp.syscalls.__wrapped__)
    monkeypatch.setattr(seccomp, "program", seccomp.program.__wrapped__)
    return request.param


def verdict(program, architecture, number, args=(0,) * 6):
    """Interpret classic BPF as the kernel does."""
    data, at, value = struct.pack("IIQ6Q", number, architecture, 0, *args), 0, 0
    code = list(struct.iter_unpack("HBBI", program))
    while True:
        kind, if_true, if_false, operand = code[at]
        at += 1
        if kind == 0x06:
            return operand
        if kind == 0x20:
            (value,) = struct.unpack_from("I", data, operand)
        elif kind == 0x54:
            value &= operand
        else:
            at += if_true if {0x15: value == operand, 0x25: value > operand}[kind] else if_false


def test_only_listed_calls_of_the_native_architecture_get_through(machine):
    program, listed, rng = seccomp.program(True, True, True), seccomp.syscalls(), random.Random(0)
    _, architecture = seccomp.ARCHITECTURES[machine]
    for number in [*range(600), 0x40000000, 0x40000001, 0xFFFFFFFF]:  # the last are x32 calls, and -1
        result = verdict(program, architecture, number, [rng.getrandbits(64) for _ in range(6)])
        if number not in listed:
            assert result in (ERRNO | errno.EPERM, ERRNO | errno.ENOSYS)
        elif listed[number][1] == "allow":
            assert result == ALLOW
        assert verdict(program, 0x40000003, number) == ERRNO | errno.ENOSYS  # i386


def test_a_clone_cannot_enter_new_namespaces(machine):
    program, (_, architecture) = seccomp.program(True, True, True), seccomp.ARCHITECTURES[machine]
    (clone,) = (number for number, (name, _) in seccomp.syscalls().items() if name == "clone")
    assert verdict(program, architecture, clone, (17, 0, 0, 0, 0, 0)) == ALLOW
    assert verdict(program, architecture, clone, (17 | 0x10000000, 0, 0, 0, 0, 0)) == ERRNO | errno.EPERM


def test_the_numbers_agree_with_the_kernel_headers(machine):
    if machine == "x86_64" and os.uname().machine != machine:
        pytest.skip("only x86_64 machines have its header")
    header = {"x86_64": "asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}[machine]
    wants = [f"-D__ARCH_WANT_{name}" for name in ("RENAMEAT", "NEW_STAT", "SET_GET_RLIMIT")]
    try:
        text = subprocess.check_output(["gcc", "-E", "-dM", *wants, "-include", header, "-xc", os.devnull], text=True)
    except FileNotFoundError:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs gcc")
    macros = {"__NR_fchmodat2": "452"} | dict(re.findall(r"#define (__NR\w+) (\w+)", text))  # new in Linux 6.6
    for number, (name, _) in seccomp.syscalls().items():
        value = macros[f"__NR_{name}"]
        assert int(macros.get(value, value)) == number, name
