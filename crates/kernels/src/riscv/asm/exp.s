# e^x of v8 in place, in the steps of `Floats::exp`, on groups of up to four registers. It overwrites v0, v24 to v31
# and t0. Its constants stay in ft0 to ft9.

.ifndef HAS_EXP_MACROS
.set HAS_EXP_MACROS, 1

.macro load_exp_constants table
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
        flw ft\number, (4 * \number)(\table)
    .endr
.endm

.macro exp
    # vfmax and vfmin would drop a NaN.
    vmflt.vf v0, v8, ft0
    vfmerge.vfm v8, v8, ft0, v0
    vmfgt.vf v0, v8, ft1
    vfmerge.vfm v8, v8, ft1, v0
    vfmul.vf v24, v8, ft2
    vfcvt.x.f.v v24, v24
    vfcvt.f.x.v v28, v24
    vfnmsac.vf v8, ft3, v28
    vfnmsac.vf v8, ft4, v28
    li t0, 127
    vadd.vx v24, v24, t0
    vfmul.vf v28, v8, ft5
    vsll.vi v24, v24, 23
    .irp coefficient, ft6, ft7, ft8, ft9
        vfadd.vf v28, v28, \coefficient
        vfmul.vv v28, v28, v8
    .endr
    # The series so far, s, ends as 1 + r + r s.
    vfmadd.vv v8, v28, v8
    vfmadd.vv v8, v24, v24
.endm

.endif
