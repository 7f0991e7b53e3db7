# Adds, for each of a5 steps in turn, LINES lines times a float of each of ROWS rows to those rows' sums.
#
#   a0 to a3   the rows' floats                 a6   the sums of the first row, and t1 the bytes to the next row's
#   a4         the first line of each step      a7   the second line of each step

.ifndef HAS_PRODUCT_MACROS
.set HAS_PRODUCT_MACROS, 1

# Repeats a text for the rows, in which it may name the row's number, its two sums, and its float of this step.
.macro each_row bank, text
    .if \bank == 0
        for_rows ft0, ft1, ft2, ft3, "\text"
    .else
        for_rows ft4, ft5, ft6, ft7, "\text"
    .endif
.endm

.macro for_rows f0, f1, f2, f3, text
    for_row 0, v0, v2, \f0, "\text"
    for_row 1, v4, v6, \f1, "\text"
    for_row 2, v8, v10, \f2, "\text"
    for_row 3, v12, v14, \f3, "\text"
.endm

.macro for_row number, one, other, float, text
    .if \number < ROWS
        .irp row, \number
        .irp first, \one
        .irp second, \other
        .irp factor, \float
            \text
        .endr
        .endr
        .endr
        .endr
    .endif
.endm

.macro move_row_sums instruction
    mv t2, a6
    each_row 0, "\instruction \first, (t2); move_second_sums \instruction, \second; add t2, t2, t1"
.endm

.macro move_second_sums instruction, sums
    .if LINES == 2
        access \instruction, \sums, t2, 64, t0
    .endif
.endm

.macro load_step bank, one, other, step
    access vle32.v, \one, a4, (64*\step), t0
    each_row \bank, "flw \factor, (4*\step)(a\row)"
    .if LINES == 2
        access vle32.v, \other, a7, (64*\step), t2
    .endif
.endm

.macro multiply_step bank, one, other
    each_row \bank, "vfmacc.vf \first, \factor, \one"
    .if LINES == 2
        each_row \bank, "vfmacc.vf \second, \factor, \other"
    .endif
.endm

.macro pass_steps count
    each_row 0, "addi a\row, a\row, 4 * \count"
    addi a4, a4, 64 * \count
    addi a7, a7, 64 * \count
    addi a5, a5, -\count
.endm

.macro add_products
    rows 32
    move_row_sums vle32.v
    li t3, 8
    bltu a5, t3, 3f
2:
    # Each step is loaded before the one before it is multiplied.
    load_step 0, v16, v18, 0
    .irp step, 1, 3, 5, 7
        load_step 1, v20, v22, \step
        multiply_step 0, v16, v18
        .if \step < 7
            load_step 0, v16, v18, (\step+1)
        .endif
        multiply_step 1, v20, v22
    .endr
    pass_steps 8
    bgeu a5, t3, 2b
3:
    beqz a5, 5f
4:
    load_step 0, v16, v18, 0
    pass_steps 1
    multiply_step 0, v16, v18
    bnez a5, 4b
5:
    move_row_sums vse32.v
.endm

.endif
