# The binary, ternary and two-bit formats, as formats.s describes them.

.ifndef HAS_LOW_BIT_MACROS
.set HAS_LOW_BIT_MACROS, 1

.macro q1_0_codes
    load_line v6, PIECE, t0
    rows 32
    spread_bits each_word, "\codes", 1
    line_of 8
.endm
.macro q1_0_scales
    loose_scale
.endm

# Exchanges the bits of `mask` with those that lie `distance` above them, in v8 and in v10.
.macro swap_bits mask, distance
    li t0, \mask
    li t1, 1 + (1 << \distance)
    vsrl.vi v12, v8, \distance
    vsrl.vi v14, v10, \distance
    vxor.vv v12, v12, v8
    vxor.vv v14, v14, v10
    vand.vx v12, v12, t0
    vand.vx v14, v14, t0
    vmul.vx v12, v12, t1
    vmul.vx v14, v14, t1
    vxor.vv v8, v8, v12
    vxor.vv v10, v10, v14
.endm

.macro q2_0_codes
    load_line v8, (2*PIECE), t2
    load_line v10, (2*PIECE+1), t3
    # A word is a square of four by four codes, and bytes need its columns.
    rows 32
    swap_bits 0x00cc00cc, 6
    swap_bits 0x0000f0f0, 12
    line_of 8
    four_lines "move_up \low, v8, (6-2*\line); move_up \high, v10, (6-2*\line)"
    each_word "vmulhu.vx \codes, \codes, s3"
.endm
.macro q2_0_scales
    loose_scale
.endm

.macro move_up target, source, bits
    .if \bits
        by_power vmul.vx, \target, \source, \bits
    .else
        vmv.v.v \target, \source
    .endif
.endm

# Sets which line has the digits of a word of TQ1_0, and the power of three that brings them to the front.
.macro find_digits word
    .set STEP_INDEX, 8 * PART_INDEX + \word
    .if STEP_INDEX < 40
        .set DIGIT_LINE, STEP_INDEX % 8
        .set DIGIT, STEP_INDEX / 8
    .elseif STEP_INDEX < 60
        .set DIGIT_LINE, 8 + STEP_INDEX % 4
        .set DIGIT, (STEP_INDEX - 40) / 4
    .else
        .set DIGIT_LINE, 12
        .set DIGIT, STEP_INDEX - 60
    .endif
    .set DIGIT_POWER, 1
    .rept DIGIT
        .set DIGIT_POWER, 3 * DIGIT_POWER
    .endr
.endm

.macro drop_earlier_digits codes, scratch
    .if DIGIT
        li \scratch, DIGIT_POWER
        vmul.vx \codes, \codes, \scratch
    .endif
.endm

.macro tq1_0_codes
    each_word "find_digits \word; load_line \codes, DIGIT_LINE, \x"
    each_word "find_digits \word; drop_earlier_digits \codes, \x"
    li t0, 3
    each_word "vmulhu.vx \codes, \codes, t0"
.endm
.macro tq1_0_scales
    loose_scale
.endm

.macro tq2_0_codes
    field (PART_INDEX/4*8), (PART_INDEX%4*2), 2
.endm
.macro tq2_0_scales
    loose_scale
.endm

.endif
