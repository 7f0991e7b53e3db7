# Macros for every kernel. Names in capitals are constants, which the Rust side sets or the macros count with.
#
# An instruction takes as long as its register group is wide, however few elements it has. So groups are sized for
# vectors of 256 bits, or of 1024 if LONG is set. With 128 bits they hold half the rows, and a kernel is run twice.

# Every asm block brings these files along, and the blocks of one object file share their macros.
.ifndef HAS_COMMON_MACROS
.set HAS_COMMON_MACROS, 1

# Selects elements of so many bits, in groups that are 2^size registers at 256 bits.
.macro select instruction, length, bits, size
    .set GROUP_SIZE, (\size) - 2 * LONG
    .if GROUP_SIZE < 0
        .irp fraction, 2, 4, 8
            .if \fraction == (1 << -GROUP_SIZE)
                \instruction zero, \length, e\bits, mf\fraction, ta, ma
            .endif
        .endr
    .else
        .irp count, 1, 2, 4
            .if \count == (1 << GROUP_SIZE)
                \instruction zero, \length, e\bits, m\count, ta, ma
            .endif
        .endr
    .endif
.endm

# An element for each of sixteen rows.
.macro rows bits
    select vsetivli, 16, \bits, (\bits/16-1)
.endm

# A vector load or store with an offset, which the instructions lack.
.macro access instruction, vector, base, offset, scratch
    .if \offset
        addi \scratch, \base, \offset
        \instruction \vector, (\scratch)
    .else
        \instruction \vector, (\base)
    .endif
.endm

# 16-bit floats to 32-bit ones, with 16-bit elements selected. Without Zvfh it overwrites v0, spare and t0.
.macro widen_halves floats, halves, spare
    .if ZVFH
        vfwcvt.f.f.v \floats, \halves
    .else
        # With its fields in place, the value is 2^112 times too small, also if it is subnormal.
        li t0, 1 << 13
        vwmul.vx \floats, \halves, t0
        rows 32
        li t0, ~0x70000000
        vand.vx \floats, \floats, t0
        li t0, 0x0f800000
        vand.vx \spare, \floats, t0
        vmseq.vx v0, \spare, t0
        li t0, (127 + 112) << 23
        vmv.v.x \spare, t0
        vfmul.vv \floats, \floats, \spare
        # Infinity and NaN.
        li t0, 0x7f800000
        vor.vx \spare, \floats, t0
        vmerge.vvm \floats, \floats, \spare, v0
        rows 16
    .endif
.endm

.endif
