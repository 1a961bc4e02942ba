"""Runs the AVX-512 VNNI variant on Bochs's emulated Tiger Lake, with no operating system."""

import os
import re
import subprocess

import numpy as np

from edge_lstm_export.c.isa import instruction_set
from tests.tools import STRICT, need, run

PROGRAM, READINGS, EXPECTED, END = 0x100000, 0x400000, 0x800000, 0x4000000
# From the reset vector to 64-bit mode, with the first gigabyte mapped and AVX-512 switched on.
ROM = f"""
.code16
start:  lgdtl %cs:(pointer - start)
        mov $0x11, %eax; mov %eax, %cr0
        ljmpl $8, $(0xF0000 + flat - start)
.code32
flat:   mov $16, %eax; mov %eax, %ds; mov %eax, %ss
        # Bochs 2.7 loads an image into consecutive blocks, but maps blocks in order of first use.
        mov ${PROGRAM}, %esi
0:      mov (%esi), %eax; add $0x1000, %esi; cmp ${END}, %esi; jne 0b
        movl $0x2003, 0x1000; movl $0x3003, 0x2000
        mov $0x3000, %edi; mov $0x83, %eax
1:      mov %eax, (%edi); add $0x200000, %eax; add $8, %edi; cmp $0x4000, %edi; jne 1b
        mov $0x1000, %eax; mov %eax, %cr3
        mov $0x40620, %eax; mov %eax, %cr4
        mov $0xC0000080, %ecx; mov $0x100, %eax; xor %edx, %edx; wrmsr
        mov $0x80000033, %eax; mov %eax, %cr0
        ljmp $24, $(0xF0000 + wide - start)
.code64
wide:   xor %ecx, %ecx; mov $0xE7, %eax; xsetbv
        mov ${READINGS}, %esp; mov ${PROGRAM}, %eax; call *%rax
        ud2
.align 8
table:  .quad 0, 0x00CF9B000000FFFF, 0x00CF93000000FFFF, 0x00AF9B000000FFFF
pointer: .word 31; .long 0xF0000 + table - start
.org 0xFFF0
.code16
        ljmp $0xF000, $0
.org 0x10000
"""
MAIN = """
#include "{name}.c"
void *memmove(void *to, const void *from, size_t n)
{{
    for (size_t k = 0; k < n; k++) ((volatile char *)to)[k] = ((const char *)from)[k];
    return to;
}}
void *memcpy(void *to, const void *from, size_t n) {{ return memmove(to, from, n); }}
void *memset(void *to, int c, size_t n)
{{
    while (n) ((volatile char *)to)[--n] = (char)c;
    return to;
}}
static void put(char c) {{ __asm__ volatile("outb %0, $0xE9" :: "a"(c)); }}
static const char *next;
static unsigned differing(const void *found, size_t count, size_t size)
{{
    unsigned total = 0;
    for (const char *at = found; count--; at += size, next += size) {{
        int differs = 0;
        for (size_t k = 0; k < size; k++) differs |= at[k] != next[k];
        total += (unsigned)differs;
    }}
    return total;
}}
__attribute__((section(".entry"))) void entry(void)
{{
    {name}_state state;
    float out[{outputs}];
    unsigned total = 0;
    next = (const char *){expected};
    {name}_reset(&state);
    for (size_t t = 0; t < {steps}; t++) {{
        {name}_step(&state, (const float *){readings} + t * {inputs}, out);
        total += differing(out, {outputs}, 4);
        {states}
    }}
    put('<');
    for (unsigned unit = 1000000000; unit; unit /= 10) put((char)('0' + total / unit % 10));
    put('>');
}}
"""


def differences_on_bochs(source, reference, folder):
    """One expected value is falsified, and taken off the count, to show that the check can fail."""
    need("bochs-bin", "gcc", "objcopy")
    graph, steps = source.graph, len(reference.readings)
    columns, checks = [reference.results.copy()], []
    columns[0][-1, 0] = np.nextafter(columns[0][-1, 0], np.inf)
    for state in graph.states:
        member, value = source.state[state.name], state.before
        columns.append(
            reference.states[state.name].astype(
                member.ctype.removesuffix("_t").replace("float", "f4")
            )
        )
        for row in range(value.rows):
            at = f"state.{state.name} + {row * member.stride}"
            checks.append(f"total += differing({at}, {value.size}, sizeof *state.{state.name});")
    expected = np.hstack([c.reshape(steps, -1).view(np.uint8) for c in columns])
    main = MAIN.format(
        name=source.name,
        inputs=graph.readings.size,
        outputs=graph.result.size,
        steps=steps,
        readings=READINGS,
        expected=EXPECTED,
        states="\n".join(checks),
    )
    layout = f"""SECTIONS {{
        . = {PROGRAM}; .text : {{ *(.entry) *(.text*) *(.rodata*) *(.data*) *(.bss*) }}
        /DISCARD/ : {{ *(.note*) *(.eh_frame) }}
    }}"""
    settings = f"""
        cpu: model=tigerlake, reset_on_triple_fault=0
        megs: 256
        romimage: file=rom.bin
        display_library: term
        speaker: enabled=0
        sound: driver=dummy
        port_e9_hack: enabled=1
        panic: action=fatal
        log: bochs.log
        optramimage1: file=main.bin, address={PROGRAM:#x}
    """
    for name, text in {
        **source.files,
        "main.c": main,
        "rom.s": ROM,
        "layout": layout,
        "settings": settings,
        "go": "c\nq\n",
    }.items():
        (folder / name).write_text(text)
    flags = [
        *STRICT,
        *instruction_set("avx512vnni").flags,
        "-fsanitize=undefined",
        "-fsanitize-undefined-trap-on-error",
    ]
    run(
        "gcc",
        *flags,
        "-nostdlib",
        "-static",
        "-fno-pie",
        "-fno-stack-protector",
        "-Tlayout",
        "main.c",
        "-o",
        "main",
        cwd=folder,
    )
    run("gcc", "-c", "rom.s", cwd=folder)
    assert "vpdpwssd" in run("objdump", "-d", "main", cwd=folder)
    for built, image in (("main", "main.bin"), ("rom.o", "rom.bin")):
        run("objcopy", "-O", "binary", "-j", ".text", built, image, cwd=folder)
    with (folder / "main.bin").open("r+b") as memory:
        for address, array in ((READINGS, reference.readings), (EXPECTED, expected)):
            memory.seek(address - PROGRAM)
            memory.write(array.tobytes())
    said = subprocess.run(
        ["bochs-bin", "-q", "-f", "settings", "-rc", "go"],
        cwd=folder,
        env=os.environ | {"TERM": "vt100"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=280,
    )
    found = re.search(rb"<(\d{10})>", said.stdout)
    assert found, said.stderr[-300:]
    return int(found[1]) - 1
