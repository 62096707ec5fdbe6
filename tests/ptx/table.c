/* Every form that the differential test runs. A row has:
 *
 * names   Braces give a form for each choice, as in a shell. Text after a dash tells apart forms of one instruction.
 * types   That of the result %d, and then those of the operands %a, %b, %c and %e. A `count` is a shift count or a bit
 *         position, and `random` is 32 bits with no edge values.
 * body    The PTX that sets %d. By default it is the instruction, with the result and the operands in order.
 *
 * $I is the instruction, $T its last word, $S the word before that, $W the bits in a register of type $T, and $1 to $9
 * the choices. A body may use %p and %q, and four registers of each of %h (16 bits), %r (32), %x (64) and %v (type $T).
 * %global, %shared and %local are the addresses of the thread's own copy of its input, and %const that of 32 bytes.
 *
 * An exact form must give the same NaN as a GPU. In an approximate result, all NaNs are equal. */
#include <math.h>

#include "forms.h"

/* Which payload such an addition keeps depends on the instructions that the GPU's compiler picks. */
static bool adds_double_nan(const struct form *form, const struct input *input) {
    return form->last->kind == FLOAT && form->last->bits == 64 &&
           (isnan(value_of(form->last, input->words[0])) || isnan(value_of(form->last, input->words[1])));
}

static bool is_of_nan(const struct form *form, const struct input *input) {
    return isnan(value_of(form->last, input->words[0]));
}

static bool has_extreme_divisor(const struct form *form, const struct input *input) {
    double size = fabs(value_of(form->last, input->words[1]));
    return isfinite(size) && size > 0 && (size < 0x1p-126 || size > 0x1p126);
}

static bool is_past_two_pi(const struct form *form, const struct input *input) {
    double size = fabs(value_of(form->last, input->words[0]));
    return isfinite(size) && size > 2 * M_PI;
}

static bool is_past_100_pi(const struct form *form, const struct input *input) {
    double size = fabs(value_of(form->last, input->words[0]));
    return isfinite(size) && size > 100 * M_PI;
}

// clang-format off
#define UNARY "$T $T"
#define BINARY "$T $T $T"
#define TERNARY "$T $T $T $T"
#define CONVERSION "$S $T"

#define INTEGERS "{s,u}{16,32,64}"
#define ALL_INTEGERS "{s,u}{8,16,32,64}"
#define HALVES "{f16,f16x2}"
#define BFLOATS "{bf16,bf16x2}"
#define ROUND "{.rn,.rz,.rm,.rp}"
#define MAY_ROUND "{,.rn,.rz,.rm,.rp}"
#define TO_INTEGER "{.rni,.rzi,.rmi,.rpi}"
#define FTZ "{,.ftz}"
#define SAT "{,.sat}"
#define RELATIONS "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"
#define WRITABLE "{global,shared,local}"
#define ELEMENTS "{s8,u8,b8,s16,u16,b16,s32,u32,b32,s64,u64,b64,f32,f64}"

/* These mix several values into %d, so that a change to any one shows. */
#define MIX_THREE "mad.lo.$T %d, %v0, 40503, %v1; mad.lo.$T %d, %d, 40503, %v2;"
#define MIX_MEMORY(space) \
    "ld." space ".v2.b64 {%x0, %x1}, [%" space "]; ld." space ".v2.b64 {%x2, %x3}, [%" space "+16];" \
    "mad.lo.u64 %d, %x0, 40503, %x1; mad.lo.u64 %d, %d, 40503, %x2; mad.lo.u64 %d, %d, 40503, %x3;"
#define BOTH_PREDICATES "selp.b16 %d, 1, 0, %p; @%q add.u16 %d, %d, 2;"
/* Gives what an atomic left in memory, inverted if the atomic did not return the old value in %v0. */
#define AFTER_ATOM(space) "ld." space ".b$W %d, [%" space "]; setp.ne.b$W %p, %v0, %a; @%p not.b$W %d, %d;"
/* Runs `update` on the address %x0, which is the same in the whole block. */
#define CONTENDED(update) \
    "mul.wide.u32 %x0, %thread, 32; sub.u64 %x0, %$1, %x0; bar.sync 0;" update "bar.sync 0; ld.$1.$T %d, [%x0];"
/* Runs `text` in the lanes where %a is true, with their mask in %r1. */
#define IN_SOME_LANES(text) "mov.b32 %d, 0; vote.sync.ballot.b32 %r1, %a, -1; @!%a bra DONE;" text "\nDONE:"

const struct row rows[] = {
    /* Integers */
    {"{add,sub,min,max,mul.lo,mul.hi}." INTEGERS, BINARY},
    {"{add,sub}.sat.s32", BINARY},
    {"{add,min,max}.{s,u}16x2", BINARY},
    {"{min,max}.relu.{s32,s16x2}", BINARY},
    {"{div,rem}." INTEGERS, BINARY},
    {"{add,mul.hi,min,div,rem}.s{16,32,64}-{7,-3}", UNARY, "$I %d, %a, $3;"},
    {"mad.{lo,hi}." INTEGERS, TERNARY},
    {"mad.hi.sat.s32", TERNARY},
    {"mul.wide.{s,u}16", "b32 $T $T"},
    {"mul.wide.{s,u}32", "b64 $T $T"},
    {"mad.wide.{s,u}16", "b32 $T $T b32"},
    {"mad.wide.{s,u}32", "b64 $T $T b64"},
    {"mul24.{lo,hi}.{s,u}32", BINARY},
    {"mad24.{lo,hi}.{s,u}32", TERNARY},
    {"mad24.hi.sat.s32", TERNARY},
    {"sad." INTEGERS, TERNARY},
    {"{abs,neg}.s{16,32,64}", UNARY},
    {"{popc,clz}.b{32,64}", "u32 $T"},
    {"bfind{,.shiftamt}.{s,u}{32,64}", "u32 $T"},
    {"brev.b{32,64}", UNARY},
    /* A base past 31 is undefined. */
    {"fns.b32-{1,-1}", "b32 b32 count count",
     "and.b32 %b, %b, 31; and.b32 %c, %c, 31; mul.lo.s32 %c, %c, $1; $I %d, %a, %b, %c;"},
    {"bfe.{s,u}{32,64}", "$T $T count count"},
    {"bfi.b{32,64}", "$T $T $T count count"},
    {"bmsk.{clamp,wrap}.b32", "b32 count count"},
    {"szext.{clamp,wrap}.{s,u}32", "$T $T count"},
    {"{dp4a,dp2a.lo,dp2a.hi}.{s,u}32.{s,u}32", TERNARY},
    {"{add,sub}.cc.{s,u}{32,64}", "$T $T $T $T $T",
     "$I %v0, %a, %b; $1c.cc.$T %v1, %c, %e; $1c.$T %v2, 0, 0;" MIX_THREE},
    {"mad.{lo,hi}.cc.{s,u}{32,64}-{lo,hi}", "$T $T $T $T $T",
     "$I %v0, %a, %b, %c; madc.$4.cc.$T %v1, %a, %b, %e; madc.$4.$T %v2, %c, %e, 0;" MIX_THREE},

    /* Logic and shifts */
    {"{and,or,xor}.{pred,b16,b32,b64}", BINARY},
    {"not.{pred,b16,b32,b64}", UNARY},
    {"cnot.b{16,32,64}", UNARY},
    {"lop3.b32-{0,1,0x1b,0x80,0x96,0xca,0xe8,0xfe,0xff}", TERNARY, "$I %d, %a, %b, %c, $1;"},
    {"{shl.b,shr.b,shr.u,shr.s}{16,32,64}", "$T $T count"},
    {"shf.{l,r}.{clamp,wrap}.b32", "b32 b32 b32 count"},
    {"prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "b32 random random b32"},

    /* Floats and doubles */
    {"{add,sub,mul}" MAY_ROUND FTZ SAT ".f32", BINARY},
    {"{add,sub,mul}" MAY_ROUND ".f64", BINARY},
    {"{fma,mad}" ROUND FTZ SAT ".f32", TERNARY},
    {"{fma,mad}" ROUND ".f64", TERNARY},
    {"div" ROUND "{.f32,.ftz.f32,.f64}", BINARY},
    {"{rcp,sqrt}" ROUND "{.f32,.ftz.f32,.f64}", UNARY},
    {"{abs,neg}{.f32,.ftz.f32,.f64}", UNARY},
    {"{min,max}" FTZ "{,.NaN}{,.xorsign.abs}.{f32,f16,f16x2}", BINARY},
    {"{min,max}.f64", BINARY},
    {"copysign.f{32,64}", BINARY},
    {"testp.{finite,infinite,number,notanumber,normal,subnormal}.f{32,64}", "pred $T"},
    {"{add,mul}.f32-{0f3FC00001,0f80000001,1.5}", UNARY, "$I %d, %a, $2;"},
    {"{add,mul}.f64-{0d3FF8000000000001,0d8000000000000001,0.1}", UNARY, "$I %d, %a, $2;"},

    /* Approximations. A relative error of 2^-k is at most 2^(p-k) units in the last place of p bits. */
    {"div.approx" FTZ ".f32", BINARY, .ulps = 2, .is_unspecified = has_extreme_divisor},
    {"div.full" FTZ ".f32", BINARY, .ulps = 2},
    {"rcp.approx" FTZ ".f32", UNARY, .ulps = 1},
    {"{sqrt,ex2}.approx" FTZ ".f32", UNARY, .ulps = 2},
    {"rsqrt.approx" FTZ ".f32", UNARY, .ulps = 2.15},
    {"{sin,cos}.approx" FTZ ".f32", UNARY, .distance = 6.75e-7, .is_unspecified = is_past_two_pi},
    {"{sin,cos}.approx" FTZ ".f32-far", UNARY, .distance = 3.76e-5, .is_unspecified = is_past_100_pi},
    {"lg2.approx" FTZ ".f32", UNARY, .ulps = 4, .distance = 0x1p-22},
    {"tanh.approx.f32", UNARY, .ulps = 0x1p13},
    {"tanh.approx." HALVES, UNARY, .distance = 4.93e-4},
    {"tanh.approx." BFLOATS, UNARY, .distance = 0x1p-8},
    {"ex2.approx." HALVES, UNARY, .ulps = 2.15},
    {"ex2.approx.ftz." BFLOATS, UNARY, .ulps = 2},
    /* The ISA states no error for these. The first two use only the high word of the operand and of the result. */
    {"{rcp,rsqrt}.approx.ftz.f64", UNARY, .ulps = 0x1p34},
    {"rsqrt.approx.f64", UNARY, .ulps = 2},

    /* Halves and bfloat16 */
    {"{add,sub,mul}{,.rn}" FTZ SAT "." HALVES, BINARY},
    {"{add,sub,mul}{,.rn}." BFLOATS, BINARY},
    {"fma.rn" FTZ "{,.sat,.relu}." HALVES, TERNARY},
    {"fma.rn{,.relu}." BFLOATS, TERNARY},
    {"{abs,neg}" FTZ "." HALVES, UNARY},
    {"{abs,neg}." BFLOATS, UNARY},
    {"{min,max}{,.NaN}{,.xorsign.abs}." BFLOATS, BINARY},

    /* Comparison and selection */
    {"setp.{eq,ne}.b{16,32,64}", "pred $T $T"},
    {"setp.{eq,ne,lt,le,gt,ge}." INTEGERS, "pred $T $T"},
    {"setp.{lo,ls,hi,hs}.u{16,32,64}", "pred $T $T"},
    {"setp." RELATIONS ".{f32,ftz.f32,f64,f16,ftz.f16,bf16}", "pred $T $T"},
    {"setp." RELATIONS ".{f16x2,bf16x2}", "b16 $T $T", "$I %p|%q, %a, %b;" BOTH_PREDICATES},
    {"setp.lt.{s32,f32}-both", "b16 $T $T", "$I %p|%q, %a, %b;" BOTH_PREDICATES},
    {"setp.lt.{and,or,xor}.{s32,u64,f32,f64,f16x2}", "b16 $T $T pred", "$I %p|%q, %a, %b, %c;" BOTH_PREDICATES},
    {"setp.ge.{and,or,xor}.{s32,f32,f16}-not", "pred $T $T pred", "$I %d, %a, %b, !%c;"},
    {"set.{eq,lt}.{u32,s32,f32,f16}.{s16,u16,s32,u32,s64,u64,f32,f64}", "$S $T $T"},
    {"set." RELATIONS ".{ftz.u32.f32,f16.f16,f16x2.f16x2,bf16x2.bf16x2}", "$S $T $T"},
    {"set.{eq,gtu}.{ftz.f32.f32,ftz.f16.f16,u16.f16,s32.f16,u32.f16x2,bf16.f32,u16.bf16,u32.bf16,u32.bf16x2}",
     "$S $T $T"},
    {"set.le.{and,or,xor}.{u32,f32}.{s32,f32}", "$S $T $T pred"},
    {"selp.{b16,s16,b32,u32,b64,s64,f32,f64}", "$T $T $T pred"},
    {"slct.{b16,u32,s64,f32,f64}.{s32,f32}", "$S $S $S $T"},
    {"slct.ftz.b32.f32", "$S $S $S $T"},

    /* Conversions. An integer takes .sat only where the value may not fit. */
    {"cvt." ALL_INTEGERS "." ALL_INTEGERS, CONVERSION},
    {"cvt.sat.u{8,16,32,64}.s{8,16,32,64}", CONVERSION},
    {"cvt.sat.{s8.u8,s16.u16,s32.u32,s64.u64,u8.u16,s8.u16,s8.s16}", CONVERSION},
    {"cvt.sat.{s,u}{8,16}.u{32,64}", CONVERSION},
    {"cvt.sat.{s8.s32,s16.s32,s8.s64,s16.s64,s32.s64,s32.u64,u32.u64}", CONVERSION},
    {"cvt.{s,u}{8,16}.{s,u}{8,32}-wide", "b32 b32"},
    {"cvt" TO_INTEGER "." ALL_INTEGERS ".{f16,f32,f64}", CONVERSION},
    {"cvt" TO_INTEGER "." INTEGERS ".bf16", CONVERSION},
    {"cvt" TO_INTEGER ".ftz." ALL_INTEGERS ".f32", CONVERSION},
    {"cvt.rzi.sat." ALL_INTEGERS ".{f16,f32,f64}", CONVERSION},
    {"cvt" ROUND ".{f16,f32,f64}." ALL_INTEGERS, CONVERSION},
    {"cvt" ROUND ".bf16." INTEGERS, CONVERSION},
    {"cvt.rn.sat.{f16,f32,f64}.{s32,u64}", CONVERSION},
    {"cvt{,.rni,.rzi,.rmi,.rpi}" SAT ".{f16.f16,f32.f32,f64.f64}", CONVERSION},
    {"cvt{,.rni,.rzi,.rmi,.rpi}.ftz" SAT ".f32.f32", CONVERSION},
    {"cvt" TO_INTEGER ".bf16.bf16", CONVERSION},
    {"cvt" FTZ SAT ".{f32.f16,f64.f32}", CONVERSION},
    {"cvt.{f64.f16,sat.f64.f16,f32.bf16,ftz.f32.bf16,f64.bf16}", CONVERSION},
    {"cvt" ROUND FTZ SAT ".{f16.f32,f32.f64}", CONVERSION},
    {"cvt" ROUND ".{f16.f64,sat.f16.f64,bf16.f32,ftz.bf16.f32,bf16.f64,bf16.f16,f16.bf16}", CONVERSION},
    {"cvt.{rn,rz}{.relu,.satfinite,.relu.satfinite}.{f16,bf16}.f32", CONVERSION},
    {"cvt.{rn,rz}{,.relu,.satfinite}.{f16x2,bf16x2}.f32", "$S $T $T"},

    /* Moves */
    {"mov.{pred,b16,u32,s64,f32,f64}", UNARY},
    {"mov.b32-pack", "b32 b16 b16", "$I %d, {%a, %b};"},
    {"mov.b64-pack", "b64 b32 b32", "$I %d, {%a, %b};"},
    {"mov.b64-pack4", "b64 b16 b16 b16 b16", "$I %d, {%a, %b, %c, %e};"},
    {"mov.b32-unpack{0,1}", "b16 b32", "$I {%h0, %h1}, %a; mov.b16 %d, %h$1;"},
    {"mov.b64-unpack{0,1}", "b32 b64", "$I {%r0, %r1}, %a; mov.b32 %d, %r$1;"},
    {"mov.b64-quarter{0,1,2,3}", "b16 b64", "$I {%h0, %h1, %h2, %h3}, %a; mov.b16 %d, %h$1;"},
    {"mov.b64-sink", "b32 b64", "$I {_, %d}, %a;"},
    {"mov.u32-{laneid,ntid.x,ntid.y,tid.z,nctaid.x,ctaid.y}", "u32", "$I %d, %$1;"},
    {"mov.u32-lanemask_{eq,lt,le,gt,ge}", "u32", "$I %d, %lanemask_$1;"},

    /* Loads and stores. A vector is stored with its elements rotated. */
    {"ld.{global,shared,local,const}." ELEMENTS, "b$W", "$I %d, [%$1+8];"},
    {"ld.{global,shared,local,const}.{s,u}{8,16,32}-wide", "b64", "$I %d, [%$1+8];"},
    {"ld.param." ELEMENTS, "b$W", "$I %d, [bytes+8];"},
    {"ld.global.{nc,ca,cg,cs,lu,cv}.{s8,u32}", "b32", "$I %d, [%global+4];"},
    {"ldu.global.u32", "b32", "mul.wide.u32 %x0, %thread, 32; sub.u64 %x0, %global, %x0; $I %d, [%x0];"},
    {"ld.{volatile,relaxed.gpu,acquire.cta,acquire.sys}.{global,shared}.u32", "b32", "$I %d, [%$2+4];"},
    {"ld." ELEMENTS "-{global,shared,local,const}", "b$W", "cvta.$2.u64 %x0, %$2; $I %d, [%x0+8];"},
    {"st." WRITABLE "." ELEMENTS, "b64", "ld.global.$T %v0, [%global]; $I [%$1+16], %v0;" MIX_MEMORY("$1")},
    {"st." WRITABLE ".u{8,16,32}-wide", "b64 b64", "$I [%$1+16], %a;" MIX_MEMORY("$1")},
    {"st.b{8,16,32,64}-" WRITABLE, "b64 $T", "cvta.$2.u64 %x0, %$2; $I [%x0+16], %a;" MIX_MEMORY("$2")},
    {"st.{volatile,relaxed.gpu,release.cta,release.sys}.{global,shared}.u32", "b64 $T",
     "$I [%$2+4], %a;" MIX_MEMORY("$2")},
    {"st.global.{wb,cg,cs,wt}.u32", "b64 $T", "$I [%global+4], %a;" MIX_MEMORY("global")},
    {"st." WRITABLE ".v2.{u8,u16,u32,u64,f32,f64}", "b64",
     "ld.$1.v2.$T {%v0, %v1}, [%$1]; $I [%$1+16], {%v1, %v0};" MIX_MEMORY("$1")},
    {"st." WRITABLE ".v4.{u8,u16,u32,f32}", "b64",
     "ld.$1.v4.$T {%v0, %v1, %v2, %v3}, [%$1]; $I [%$1+16], {%v1, %v2, %v3, %v0};" MIX_MEMORY("$1")},
    {"st.v4.{u8,u32}-" WRITABLE, "b64",
     "cvta.$2.u64 %x0, %$2; ld.v4.$T {%v0, %v1, %v2, %v3}, [%x0]; $I [%x0+16], {%v1, %v2, %v3, %v0};" MIX_MEMORY("$2")},
    {"ld.{global,shared,local,const}.v2.{s8,s16,s32,s64}", "$T", "$I {%v0, %v1}, [%$1]; sub.s$W %d, %v0, %v1;"},
    {"ld.{global,shared,local,const}.v4.{s8,s16,s32}", "$T",
     "$I {%v0, %v1, %v2, %v3}, [%$1]; mad.lo.s$W %d, %v0, 3, %v1; mad.lo.s$W %d, %d, 5, %v2; sub.s$W %d, %d, %v3;"},
    {"ld.param.v2.b32", "b64", "$I {%r0, %r1}, [bytes+8]; mov.b64 %d, {%r1, %r0};"},
    {"ld.global.nc.v2.b32", "b64", "$I {%r0, %r1}, [%global+8]; mov.b64 %d, {%r1, %r0};"},
    {"ld.shared.u32-narrow", "b32", "cvt.u32.u64 %r0, %shared; add.u32 %r0, %r0, 16; $I %d, [%r0+-4];"},
    {"cvta.to.{global,shared,local,const}.u64", "b64", "cvta.$1.u64 %x0, %$1; $I %x1, %x0; ld.$1.b64 %d, [%x1+8];"},
    {"isspacep.{global,shared,local,const}-{global,shared,local}", "pred", "cvta.$2.u64 %x0, %$2; $I %d, %x0;"},
    {"isspacep.const-const", "pred", "cvta.const.u64 %x0, %const; $I %d, %x0;"},

    /* Atomics, first with an address for each thread, and then with one for the block where order cannot matter. */
#define UPDATES "add.u32,add.s32,add.u64,min.s32,min.u32,min.s64,min.u64,max.s32,max.u32,max.s64,max.u64," \
                "and.b32,and.b64,or.b32,or.b64,xor.b32,xor.b64"
#define ORDERED "inc.u32,dec.u32,add.f32,add.f64,add.noftz.f16,add.noftz.f16x2,add.noftz.bf16,add.noftz.bf16x2"
    {"atom.{global,shared}.{" UPDATES "," ORDERED ",exch.b32,exch.b64}", BINARY, "$I %v0, [%$1], %b;" AFTER_ATOM("$1"),
     .is_unspecified = adds_double_nan},
    {"atom.{global,shared}.cas.b{16,32,64}", TERNARY, "$I %v0, [%$1], %b, %c;" AFTER_ATOM("$1")},
    {"atom{,.relaxed.gpu,.acq_rel.cta,.sys}.{add.u32,max.s64,exch.b32}-{global,shared}", BINARY,
     "cvta.$3.u64 %x0, %$3; $I %v0, [%x0], %b;" AFTER_ATOM("$3")},
    {"red.{global,shared}.{" UPDATES "," ORDERED "}", BINARY, "$I [%$1], %b; ld.$1.b$W %d, [%$1];",
     .is_unspecified = adds_double_nan},
    {"atom.{global,shared}.{" UPDATES "}-contended", BINARY, CONTENDED("$I %v0, [%x0], %b;")},
    {"red.{global,shared}.{add.u32,add.u64,min.s32,xor.b64}-contended", BINARY, CONTENDED("$I [%x0], %b;")},
    {"atom.{global,shared}.{inc,dec}.u32-contended", UNARY, CONTENDED("$I %v0, [%x0], 22;")},
    {"{membar.cta,membar.gl,membar.sys,fence.sc.gpu,fence.acq_rel.cta}", "b32 b32",
     "st.global.b32 [%global+4], %a; $I; ld.global.b32 %d, [%global+4];"},

    /* Warps and blocks. Operands that a body ignores are there to make whole warps agree on %a. */
    {"shfl.sync.{up,down,bfly,idx}.b32", "b64 random count random",
     "$I %r0|%p, %a, %b, %c, -1; selp.b32 %r1, 1, 0, %p; mov.b64 %d, {%r0, %r1};"},
    {"shfl.sync.{up,down,bfly,idx}.b32-{0,31,0x1000,0x101f,0x1c00,0x1c1f}", "b32 random count",
     "$I %d, %a, %b, $2, -1;"},
    {"shfl.sync.idx.b32-some", "b32 pred random", IN_SOME_LANES("bfind.u32 %r2, %r1; $I %d, %b, %r2, 31, %r1;")},
    {"vote.sync.{all,any,uni}.pred", "pred pred b32 b32", "$I %d, %a, -1;"},
    {"vote.sync.{all,any,uni}.pred-some", "b32 pred pred b32", IN_SOME_LANES("$I %p, %b, %r1; selp.b32 %d, 2, 1, %p;")},
    {"vote.sync.ballot.b32", "b32 pred b32 b32", "$I %d, !%a, -1;"},
    {"vote.sync.ballot.b32-some", "b32 pred pred b32", IN_SOME_LANES("$I %d, %b, %r1;")},
    {"match.{any,all}.sync.b{32,64}", "b32 $T b32 b32", "$I %d, %a, -1;"},
    {"match.all.sync.b{32,64}-predicate", "pred $T b32 b32", "$I %r0|%d, %a, -1;"},
    {"match.{any,all}.sync.b32-some", "b32 pred count", IN_SOME_LANES("$I %d, %b, %r1;")},
    {"redux.sync.{add.s32,add.u32,min.s32,min.u32,max.s32,max.u32,and.b32,or.b32,xor.b32}", BINARY, "$I %d, %a, -1;"},
    {"redux.sync.{add.u32,min.s32,and.b32}-some", "b32 pred $T", IN_SOME_LANES("$I %d, %b, %r1;")},
    {"activemask.b32", "b32"},
    {"activemask.b32-some", "b32 pred b32 b32", "mov.b32 %d, 0; @%a $I %d;"},
    {"{bar,barrier}.red.popc.u32", "u32 pred b32 b32", "$I %d, 0, %a;"},
    {"{bar,barrier}.red.{and,or}.pred", "pred pred b32 b32", "$I %d, 1, 64, !%a;"},
    {"{bar.sync,barrier.sync,barrier.sync.aligned}", "b64",
     "$I 0; xor.b32 %r0, %thread, 37; sub.s32 %r0, %r0, %thread; mad.wide.s32 %x0, %r0, 32, %shared;"
     "ld.shared.b64 %d, [%x0];"},
    {"bar.warp.sync", "b64",
     "$I -1; xor.b32 %r0, %thread, 5; sub.s32 %r0, %r0, %thread; mad.wide.s32 %x0, %r0, 32, %shared;"
     "ld.shared.b64 %d, [%x0];"},
    {"{bar,barrier}.arrive", "b64",
     "setp.lt.u32 %p, %thread, 32; @%p $I 1, 64; @!%p $1.sync 1, 64; selp.b64 %x0, 0, 1024, %p;"
     "sub.u64 %x0, %shared, %x0; ld.shared.b64 %d, [%x0];"},
    {"elect.sync", "b32", "$I _|%p, -1; vote.sync.ballot.b32 %r0, %p, -1; popc.b32 %d, %r0;"},

    /* What newer GPUs add to the groups above */
    {"vabsdiff{2,4}.{u32.u32.u32,s32.s32.s32,u32.s32.s32}{,.add,.sat}", "b32 b32 b32 b32"},
    {"subc.u32-after-add", TERNARY, "add.cc.u32 %r0, %a, %b; $I %d, %c, 0;"},
    {"cvt.{rna,rna.satfinite,rn,rz,rn.relu}.tf32.f32", "b32 f32", "$I %r0, %a; shr.u32 %d, %r0, 13;",
     .is_unspecified = is_of_nan},
    {"cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32", "b16 f32 f32"},
    {"cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f16x2", "b16 f16x2"},
    {"cvt.rn{,.relu}.f16x2.{e4m3x2,e5m2x2}", "f16x2 b16"},
    {"{ld,st}.global.b128", "b64",
     ".reg .b128 wide; ld.global.b128 wide, [%global]; mov.b128 {%x0, %x1}, wide; mov.b128 wide, {%x1, %x0};"
     "st.global.b128 [%global+16], wide;" MIX_MEMORY("global")},
    {"red.global.v2.{f32.add,f16x2.add.noftz,bf16x2.max.noftz}", "b64 b32 b32",
     "$I [%global], {%b, %a}; ld.global.b64 %d, [%global];"},
    {"atom.global.v2.f32.add", "b64 b32 b32", "$I {%r0, %r1}, [%global], {%b, %a}; mov.b64 %d, {%r1, %r0};"},
    {"cvta.param.u64", "b64", "$I %x0, bytes; ld.b64 %d, [%x0+8];"},

    /* Copies to and from shared memory, and its barriers */
    {"cp.async.ca.shared.global-{4,8,16}-{0,3,4}", "b64",
     "$I [%shared+16], [%global], $1, $2; cp.async.commit_group; cp.async.wait_group 0;" MIX_MEMORY("shared")},
    {"cp.async.cg.shared.global", "b64 pred",
     "$I [%shared+16], [%global], 16, %a; cp.async.wait_all;" MIX_MEMORY("shared")},
    {"cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", "b64",
     "mbarrier.init.shared.b64 [%shared], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 %x0, [%shared], 16;"
     "$I [%shared+16], [%global], 16, [%shared]; mov.u32 %r0, 0;"
     "WAIT: mbarrier.try_wait.shared.b64 %p, [%shared], %x0; add.u32 %r0, %r0, 1; setp.lt.and.u32 %q, %r0, 1000, !%p;"
     "@%q bra WAIT; ld.shared.b64 %d, [%shared+24];"},
    {"cp.async.bulk.global.shared::cta.bulk_group", "b64",
     "fence.proxy.async; $I [%global+16], [%shared], 16; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
     "fence.proxy.async; ld.volatile.global.b64 %d, [%global+24];"},
    {"mbarrier.{arrive,arrive_drop}.shared.b64-{2,3}", "b16",
     "mbarrier.init.shared.b64 [%shared], $2; $I %x0, [%shared]; mbarrier.arrive.shared.b64 %x1, [%shared];"
     "mbarrier.test_wait.shared.b64 %p, [%shared], %x0; mbarrier.test_wait.parity.shared.b64 %q, [%shared], 1;"
     "mbarrier.inval.shared.b64 [%shared];" BOTH_PREDICATES},

    /* Control, the stack, and hints */
    {"brx.idx", "b32 random",
     "and.b32 %r0, %a, 1; mov.b32 %d, 7; WAYS: .branchtargets EVEN, ODD; $I %r0, WAYS; EVEN: not.b32 %d, %a; ODD:"},
    {"call.uni", "b32 random", "$I (%d), doubled, (%a);"},
    {"alloca.u64", "b64 b64",
     "stacksave.u64 %x0; $I %x1, 16, 8; st.local.b64 [%x1+8], %a; ld.local.b64 %d, [%x1+8]; stackrestore.u64 %x0;"},
    {"nanosleep.u32", UNARY, "$I 10; mov.b32 %d, %a;"},
    {"{prefetch.global.L2,prefetchu.L1}", "b32 b32", "$I [%global]; mov.b32 %d, %a;"},
    {"griddepcontrol.{wait,launch_dependents}", "b32 b32", "$I; mov.b32 %d, %a;"},
    {"ld.global.L2::cache_hint.b32", "b32",
     "createpolicy.fractional.L2::evict_last.b64 %x0, 1.0; $I %d, [%global+4], %x0;"},
};
// clang-format on
const size_t row_count = COUNT_OF(rows);
