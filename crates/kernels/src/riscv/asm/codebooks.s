# IQ1, IQ2 and IQ3, as formats.s describes them. kernels/formats/grid.rs describes their codebooks.
#
# One indexed load brings a point for each row, as a nibble for each weight. The register of an even word of codes
# holds the nibbles of that word and the next, until they get their signs and are split.
#
# A `line` and a `from` are in quotes here, since they may name the number of the word that they are for.

.ifndef HAS_CODEBOOK_MACROS
.set HAS_CODEBOOK_MACROS, 1

# Several words take fields from one line, so it is loaded once: to v0 if its number is even, or else to v6.
.macro hold_line line, scratch
    .if (\line) % 2 == 0 && (\line) != LINE_IN_V0
        load_line v0, (\line), \scratch, vle32.v
        .set LINE_IN_V0, \line
    .elseif (\line) % 2 == 1 && (\line) != LINE_IN_V6
        load_line v6, (\line), \scratch, vle32.v
        .set LINE_IN_V6, \line
    .endif
.endm

.macro hold_no_lines
    .set LINE_IN_V0, -1
    .set LINE_IN_V6, -1
.endm

.macro multiply_held register, line, factor
    .if (\line) == LINE_IN_V0
        vmul.vx \register, v0, \factor
    .elseif (\line) == LINE_IN_V6
        vmul.vx \register, v6, \factor
    .else
        .error "another line has taken its place"
    .endif
.endm

# Leaves `width` bits of each row, from bit `from` on. Needs `rows 32`.
.macro word_field words, register, line, from, width
    \words "hold_line (\line), \x"
    \words "li \x, 1 << (32-\from-\width)"
    \words "multiply_held \register, (\line), \x"
    .if \width <= 8
        \words "by_power vmulhu.vx, \register, \register, \width"
    .else
        li t0, 1 << \width
        \words "vmulhu.vx \register, \register, t0"
    .endif
.endm

# Leaves the offsets of the points whose indices are such a field, with another field above it if that has a width.
.macro point_offsets words, line, from, width, high_line, high_from, high_width
    .if POINTS != 1 << (\width + \high_width)
        .error "the indices do not fit the codebook"
    .endif
    rows 32
    hold_no_lines
    word_field \words, "\codes", "\line", "\from", \width
    .if \high_width
        add_high_index even_words, \width, "\high_line", "\high_from", \high_width
        .ifc \words, each_word
            add_high_index odd_words, \width, "\high_line", "\high_from", \high_width
        .endif
    .endif
    \words "vmul.vx \codes, \codes, s3"
.endm

.macro add_high_index words, to, line, from, width
    word_field \words, "\shared", "\line", "\from", \width
    \words "by_power vmacc.vx, \codes, \shared, \to"
.endm

.macro points_of_eight line, from, width, high_line=0, high_from=0, high_width=0
    point_offsets even_words, "\line", "\from", \width, "\high_line", "\high_from", \high_width
    even_words "vluxei32.v \codes, (s11), \codes"
.endm

.macro points_of_four line, from, width, high_line=0, high_from=0, high_width=0
    point_offsets each_word, "\line", "\from", \width, "\high_line", "\high_from", \high_width
    even_words "vluxei32.v \codes, (s11), \codes"
    odd_words "vluxei32.v \shared, (s11), \codes"
    even_words "vmacc.vx \codes, s5, \shared"
.endm

# Moves seven signs to bit 3 of their weights' nibbles, and leaves them in the shared register too.
.macro seven_signs line, from
    word_field even_words, "\shared", "\line", "\from", 7
    li t4, 0x01020408
    li t5, 0x08888888
    even_words "vmul.vx \shared, \shared, t4"
    even_words "vand.vx \shared, \shared, t5"
    even_words "vor.vv \codes, \codes, \shared"
.endm

.macro eighth_sign
    li t4, 1 << 31
    even_words "vmacc.vx \codes, t4, \shared"
.endm

# A line that has a sign for each weight.
.macro all_signs line
    seven_signs "\line", "(4*\word)"
    word_field even_words, "\shared", "\line", "(4*\word+7)", 1
    eighth_sign
.endm

# The eighth sign makes the negative ones even in number.
.macro even_signs line, from
    seven_signs "\line", "\from"
    # The product adds them all up at the top.
    li t4, 0x11111110
    even_words "vmul.vx \shared, \shared, t4"
    even_words "vmulhu.vx \shared, \shared, s2"
    eighth_sign
.endm

.macro codes_of_nibbles
    line_of 8
    load_table
    even_words "vmulhu.vx \shared, \codes, s5"
    look_up 18, 19, 22, 23, 26, 27, 30, 31
    even_words "vand.vi \shared, \codes, 15"
    look_up 16, 17, 20, 21, 24, 25, 28, 29
.endm

# Stores eight group scales of `2 * field + 1` from number `first` on, and leaves them in the registers of the codes.
.macro odd_scales first, line, from, width
    rows 16
    each_word "load_line \codes, (\line), \x, vle32.v"
    each_word "vnsrl.wi \codes, \codes, \from"
    each_word "vand.vi \codes, \codes, (1<<\width)-1"
    each_word "vmul.vx \codes, \codes, s2"
    each_word "vadd.vi \codes, \codes, 1"
    each_word "access vse16.v, \codes, a7, (2*SPAN*(\first+\word)), \x"
.endm

.macro iq1_s_codes
    points_of_eight PART_INDEX, "(4*\word)", 8, (8+PART_INDEX/2), "(PART_INDEX%2*16+3*\word/2)", 3
    line_of 8
    even_words "vmulhu.vx \shared, \codes, s5"
    even_words "vnmsac.vx \codes, s5, \shared"
    odd_words "vmv.v.v \codes, \shared"
.endm
.macro iq1_s_groups
    odd_scales 0, "(8+\word/2)", "(\word%2*16+12)", 3
    # A minimum is seven times its group's scale, or nine times if the bit above that is set.
    .irp words, even_words, odd_words
        \words "load_line \shared, (8+\word/2), \x, vle32.v"
        \words "vnsrl.wi \shared, \shared, \word % 2 * 16 + 14"
        \words "vand.vi \shared, \shared, 2"
        \words "vadd.vi \shared, \shared, 7"
        \words "vmul.vv \shared, \shared, \codes"
        \words "access vse16.v, \shared, a7, (2*SPAN*(8+\word)), \x"
    .endr
.endm
.macro iq1_s_scales
    loose_scale
    scale_times (ONE_EIGHTH|1<<31), v18
.endm

.macro iq1_m_codes
    points_of_eight PART_INDEX, "(4*\word)", 8, (8+PART_INDEX/2), "(PART_INDEX%2*16+2*\word)", 4
    codes_of_nibbles
.endm
.macro iq1_m_groups
    odd_scales 0, 12, "(\word/4*16+\word%4*3)", 3
    odd_scales 8, 13, "(\word/4*16+\word%4*3)", 3
.endm
.macro iq1_m_scales
    # The top nibbles of four halves, the last one first.
    vmv.v.i v20, 0
    .irp line, 13, 12
        load_line v22, \line, t0, vle32.v
        .irp from, 28, 12
            vnsrl.wi v21, v22, \from
            vand.vi v21, v21, 15
            vmadd.vx v20, s5, v21
        .endr
    .endr
    widen_halves v16, v20, v22
    scale_times ONE_EIGHTH
.endm

.macro iq2_xxs_codes
    points_of_eight (2*PART_INDEX), "(4*\word)", 8
    even_signs (2*PART_INDEX+1), "(7*\word/2)"
    codes_of_nibbles
.endm
.macro iq2_xxs_groups
    odd_scales 0, "(2*\word+1)", 28, 4
.endm
.macro iq2_xxs_scales
    loose_scale
    scale_times ONE_EIGHTH
.endm

.macro iq2_xs_codes
    points_of_eight "(2*PART_INDEX+\word/4)", "(\word%4*8)", 9
    even_signs "(2*PART_INDEX+\word/4)", "(\word%4*8+9)"
    codes_of_nibbles
.endm
.macro iq2_xs_groups
    odd_scales 0, 16, "(4*\word)", 4
    odd_scales 8, 17, "(4*\word)", 4
.endm
.macro iq2_xs_scales
    iq2_xxs_scales
.endm

.macro iq2_s_codes
    points_of_eight PART_INDEX, "(4*\word)", 8, (16+PART_INDEX/4), "(PART_INDEX%4*8+\word)", 2
    all_signs (8+PART_INDEX)
    codes_of_nibbles
.endm
.macro iq2_s_groups
    odd_scales 0, 18, "(4*\word)", 4
    odd_scales 8, 19, "(4*\word)", 4
.endm
.macro iq2_s_scales
    iq2_xxs_scales
.endm

.macro iq3_xxs_codes
    points_of_four "(2*PART_INDEX+\word/4)", "(\word%4*8)", 8
    even_signs (16+PART_INDEX), "(7*\word/2)"
    codes_of_nibbles
.endm
.macro iq3_xxs_groups
    odd_scales 0, "(16+\word)", 28, 4
.endm
.macro iq3_xxs_scales
    loose_scale
    scale_times ONE_HALF
.endm

.macro iq3_s_codes
    points_of_four "(2*PART_INDEX+\word/4)", "(\word%4*8)", 8, (16+PART_INDEX/4), "(PART_INDEX%4*8+\word)", 1
    all_signs (18+PART_INDEX)
    codes_of_nibbles
.endm
.macro iq3_s_groups
    odd_scales 0, 26, "(4*\word)", 4
.endm
.macro iq3_s_scales
    loose_scale
.endm

.endif
