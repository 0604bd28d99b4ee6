//! Seeded random kernels whose results do not depend on how warps take turns.
//!
//! Each warp has `AREA` bytes of `%out` to itself, in which its lanes may collide. Warps meet only through barriers and
//! through atomic operations that commute. `%in` holds `EDGES`.

use std::fmt::Write;

/// For each warp: 1 KB for its accesses, and then each lane's registers.
pub const AREA: usize = 1024 + 32 * 256;

/// Values at which integers wrap and floats are special, and some plain ones.
#[rustfmt::skip]
pub const EDGES: [u64; 32] = [
    0, 1, 2, 3, 7, 31, 32, 64, 100, 0x7fff, 0xffff_8000, 0x7fff_fff0, 0x7fff_ffff, 0x8000_0000, 0xffff_fff0, 0xffff_ffff,
    0x3fc0_0000, 0xc020_0000, 0x7f80_0000, 0x4f00_0000, 0x7fa0_0001, 0x7fff_ffff_ffff_fff0, 1 << 63, u64::MAX, u64::MAX - 9,
    0x3ff8 << 48, 0xc004 << 48, 0x7ff0 << 48, 0x43e0 << 48, 0xc1e0_0000_0020_0000, 0x3fb9_9999_9999_999a, 0x1234_5678_9abc_def0,
];

/// Each instruction of `arithmetic.txt`, with its number of inputs.
pub fn instructions() -> Vec<(&'static str, usize)> {
    let lines = include_str!("arithmetic.txt").lines().filter(|line| !line.starts_with('#'));
    let mut all: Vec<_> = lines
        .filter_map(|line| {
            let mut fields = line.split_once("=>")?.0.split_whitespace();
            Some((fields.next()?, fields.count()))
        })
        .collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Makes all of a register's double NaNs alike. Which one a sum of two gives is the processor's choice.
pub fn one_nan(reg: &str) -> String {
    format!("testp.notanumber.f64 %nan, {reg}; selp.b64 {reg}, -1, {reg}, %nan;\n")
}

pub fn gives_double(opcode: &str) -> bool {
    opcode.split('.').find(|part| part[1..].parse::<u8>().is_ok()) == Some("f64") && !opcode.contains("p.f64")
}

pub struct Kernel {
    pub text: String,
    pub blocks: u32,
    pub block: [u32; 2],
}

struct Generator {
    state: u64,
    text: String,
    labels: u32,
    instructions: Vec<(&'static str, usize)>,
    /// How many functions the code may call.
    functions: u64,
    /// Out of 8: how many values differ between lanes at the start.
    variety: u64,
}

#[derive(Clone, Copy)]
struct Scope {
    depth: u64,
    /// All threads of the block get here together.
    is_convergent: bool,
}

macro_rules! emit {
    ($generator:ident, $($format:tt)+) => {{
        let line = format!($($format)+);
        writeln!($generator.text, "{line}").unwrap()
    }};
}

const REGISTERS: &str = ".reg .u32 %r<6>, %t, %i, %n<4>; .reg .u64 %d<5>, %a, %area, %in, %all; .reg .f32 %f<3>;
    .reg .f64 %x<4>; .reg .pred %p<3>, %c, %nan; mov.u32 %t, %laneid;";

impl Generator {
    fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn reg(&mut self, class: char) -> String {
        let count = match class {
            'r' => 6,
            'd' => 5,
            'x' => 4,
            _ => 3,
        };
        format!("%{class}{}", self.below(count))
    }

    fn value(&mut self, class: char) -> String {
        match self.below(8) {
            0 => format!("{:#x}", self.pick(&EDGES)),
            1 | 2 => self.below(9).to_string(),
            _ => self.reg(class),
        }
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    /// Makes a register uniform, affine or varying.
    fn set(&mut self, reg: &str) {
        let (edge, stride) = (self.pick(&EDGES), self.pick(&[1, 1, 1, 2, 8, -1, -4]));
        match (self.below(8) < self.variety, self.below(3)) {
            (false, _) => emit!(self, "mov.b64 {reg}, {edge:#x};"),
            (true, 0) => {
                emit!(self, "xor.b32 %i, %t, {}; mad.wide.u32 %a, %i, 8, %in; ld.u64 {reg}, [%a];", self.below(32))
            }
            _ => emit!(self, "mad.wide.s32 {reg}, %t, {stride}, {edge:#x};"),
        }
    }

    fn set_all(&mut self) {
        for (class, count) in [('r', 6), ('d', 5), ('f', 3), ('x', 4), ('p', 3)] {
            (0..count).for_each(|number| self.set(&format!("%{class}{number}")));
        }
    }

    /// The instructions through which a value can stay affine.
    fn index_arithmetic(&mut self) {
        let (class, ty) = self.pick(&[('r', "u32"), ('r', "s32"), ('d', "u64"), ('d', "s64")]);
        let (to, a, b) = (self.reg(class), self.reg(class), self.value(class));
        let (wide, narrow, sign) = (self.reg('d'), self.reg('r'), &ty[..1]);
        match self.below(9) {
            0..3 => emit!(self, "{}.{ty} {to}, {a}, {b};", self.pick(&["add", "sub", "mul.lo", "div", "rem", "min"])),
            3 => emit!(self, "shl.b{} {to}, {a}, {};", &ty[1..], self.below(5)),
            4 => emit!(self, "shr.{ty} {to}, {a}, {};", self.below(4)),
            5 => emit!(self, "cvt.{sign}64.{sign}32 {wide}, {narrow};"),
            6 => emit!(self, "cvt.{sign}32.u64 {narrow}, {wide};"),
            7 => emit!(self, "mad.wide.{sign}32 {wide}, {narrow}, {}, {};", self.value('r'), self.value('d')),
            _ => emit!(self, "{}{} {to}, {a};", self.pick(&["not.b", "neg.s", "mov.b"]), &ty[1..]),
        }
    }

    fn tabled_arithmetic(&mut self) {
        let index = self.below(self.instructions.len() as u64) as usize;
        let (opcode, count) = self.instructions[index];
        // Now and then the registers have the wrong width, which ptx does not check.
        let class = if (opcode.contains("64") || opcode.contains("wide")) != (self.below(16) == 0) { 'd' } else { 'r' };
        let (to, inputs) = (self.reg(class), (0..count).map(|_| self.reg(class)).collect::<Vec<_>>());
        emit!(self, "{opcode} {to}, {};", inputs.join(", "));
        if gives_double(opcode) {
            emit!(self, "{}", one_nan(&to));
        }
    }

    fn float_arithmetic(&mut self) {
        let (class, ty) = self.pick(&[('f', "f32"), ('x', "f64")]);
        for _ in 0..=self.below(3) {
            let [to, a, b, c] = [(); 4].map(|()| self.reg(class));
            match self.below(5) {
                0 => emit!(self, "fma.rn.{ty} {to}, {a}, {b}, {c};"),
                1 => emit!(self, "{}.{ty} {to}, {a};", self.pick(&["neg", "abs", "sqrt.rn", "mov"])),
                _ => emit!(self, "{}.rn.{ty} {to}, {a}, {b};", self.pick(&["add", "sub", "mul", "div"])),
            }
        }
    }

    /// Puts an address in `%a` that is good for offsets up to 64.
    fn address(&mut self, size: u64, is_local: bool) {
        match self.below(5) {
            0 => emit!(self, "mov.u32 %i, {};", self.below(32)),
            1 => emit!(self, "and.b32 %i, {}, 63;", self.reg('r')),
            2 => emit!(self, "mad.lo.s32 %i, %t, {}, 32;", self.pick(&[-1, 2])),
            _ => emit!(self, "add.u32 %i, %t, {};", self.below(4)),
        }
        let base = if is_local { "cvta.local.u64 %a, own" } else { "mov.u64 %a, %area" };
        emit!(self, "{base}; mad.wide.u32 %a, %i, {size}, %a;");
    }

    fn accesses(&mut self, has_locals: bool) {
        let forms = [('x', "f64", 8), ('f', "f32", 4), ('d', "u64", 8), ('r', "u32", 4), ('d', "s32", 4)];
        let (class, ty, size) =
            if self.below(6) == 0 { self.pick(&[('r', "s8", 1), ('d', "u16", 2)]) } else { self.pick(&forms) };
        let is_local = has_locals && self.below(4) == 0;
        self.address(size, is_local);
        for _ in 0..=self.below(3) {
            let (reg, offset) = (self.reg(class), size * self.below(8));
            match self.below(2) {
                0 => emit!(self, "ld.{ty} {reg}, [%a+{offset}];"),
                _ if class == 'x' => emit!(self, "{} st.{ty} [%a+{offset}], {reg};", one_nan(&reg)),
                _ => emit!(self, "st.{ty} [%a+{offset}], {reg};"),
            }
        }
    }

    fn condition(&mut self, to: &str) {
        let (class, ty) = self.pick(&[('r', "u32"), ('r', "s32"), ('d', "u64"), ('d', "s64"), ('x', "f64")]);
        let relation = self.pick(&["lt", "le", "gt", "ge", "eq", "ne"]);
        match self.below(4) {
            0 => emit!(self, "setp.{relation}.u32 {to}, %t, {};", self.below(33)),
            1 => emit!(self, "xor.pred {to}, {}, {};", self.reg('p'), self.reg('p')),
            _ => emit!(self, "setp.{relation}.{ty} {to}, {}, {};", self.reg(class), self.value(class)),
        }
    }

    fn choice(&mut self, scope: Scope, has_locals: bool) {
        let (other, end, inner) = (self.label(), self.label(), Scope { depth: scope.depth + 1, is_convergent: false });
        self.condition("%c");
        emit!(self, "@%c bra {other};");
        self.statements(inner, has_locals);
        emit!(self, "bra {end}; {other}:");
        self.statements(inner, has_locals);
        emit!(self, "{end}:");
    }

    fn repetition(&mut self, scope: Scope, has_locals: bool) {
        let (again, counter, is_uniform) = (self.label(), format!("%n{}", scope.depth), self.below(2) == 0);
        // A lane's count follows its number, as in a loop that the lanes share.
        let (first, step) = if is_uniform { ("0", 1) } else { ("%t", 32) };
        emit!(self, "mov.u32 {counter}, {first}; {again}:");
        self.statements(Scope { depth: scope.depth + 1, is_convergent: scope.is_convergent && is_uniform }, has_locals);
        let end = self.below(if scope.depth == 0 { 40 } else { 4 } * step);
        emit!(self, "add.u32 {counter}, {counter}, {step}; setp.lt.u32 %c, {counter}, {end}; @%c bra {again};");
    }

    fn call(&mut self) {
        let [first, second] = [(); 2].map(|()| self.below(self.functions));
        let (result, wide, narrow, which) = (self.reg('d'), self.value('d'), self.value('r'), self.reg('p'));
        emit!(self, "selp.b64 %a, f{first}, f{second}, {which};");
        let callee = if self.below(2) == 0 { format!("f{first}") } else { "%a".to_owned() };
        emit!(self, "call ({result}), {callee}, ({wide}, {narrow}, %area, %in, %all);");
    }

    fn atomic(&mut self) {
        let (to, operand) = (self.reg('r'), self.value('r'));
        self.address(4, false);
        match self.below(3) {
            0 => emit!(self, "red.add.u32 [%all], {operand};"),
            1 => emit!(self, "atom.cas.b32 {to}, [%a], {operand}, %t;"),
            _ => emit!(self, "atom.{}.u32 {to}, [%a], {operand};", self.pick(&["add", "exch", "max", "inc"])),
        }
    }

    fn exchange(&mut self, scope: Scope) {
        let (to, from, predicate) = (self.reg('r'), self.reg('r'), self.reg('p'));
        match self.below(if scope.is_convergent { 5 } else { 1 }) {
            0 => emit!(self, "activemask.b32 %i; vote.sync.ballot.b32 {to}, {predicate}, %i;"),
            1 => emit!(self, "bar.red.popc.u32 {to}, 0, {predicate};"),
            2 => emit!(
                self,
                "mad.lo.u32 %i, %tid.y, %ntid.x, %tid.x; mad.wide.u32 %a, %i, 4, cells; st.shared.u32 [%a], {from};
                bar.sync 1; shr.u32 %i, %i, 1; mad.wide.u32 %a, %i, 4, cells; ld.shared.u32 {to}, [%a]; bar.sync 1;"
            ),
            // A lane may read only from one that exists.
            _ => {
                let (mode, lane) = (self.pick(&["up", "down", "bfly", "idx"]), self.value('r'));
                let bound = if mode == "up" { "0" } else { "%i" };
                emit!(
                    self,
                    "activemask.b32 %i; bfind.u32 %i, %i; shfl.sync.{mode}.b32 {to}, {from}, {lane}, {bound}, -1;"
                );
            }
        }
    }

    fn statements(&mut self, scope: Scope, has_locals: bool) {
        for _ in 0..=self.below(14 >> scope.depth.min(2)) + u64::from(scope.depth == 0) * 4 {
            let (predicate, class) = (self.reg('p'), self.pick(&['r', 'd', 'f', 'x']));
            let reg = self.reg(class);
            match self.below(26) {
                0..5 => self.index_arithmetic(),
                5..7 => self.tabled_arithmetic(),
                7..10 => self.float_arithmetic(),
                10..14 => self.accesses(has_locals),
                14 => self.condition(&predicate),
                15 => emit!(self, "selp.b64 {reg}, {}, {}, {predicate};", self.reg(class), self.value(class)),
                16 => emit!(self, "@!{predicate} mov.b64 {reg}, {};", self.value(class)),
                17 | 18 if scope.depth < 3 => self.choice(scope, has_locals),
                19 | 20 if scope.depth < 3 => self.repetition(scope, has_locals),
                21 | 22 if self.functions > 0 => self.call(),
                23 => self.atomic(),
                24 => self.exchange(scope),
                25 => emit!(self, "add.u32 {}, {}, 1;", self.reg('r'), self.pick(&["%tid.x", "%tid.y", "%ctaid.x"])),
                _ => self.set(&reg),
            }
        }
    }

    fn function(&mut self) {
        emit!(
            self,
            ".func (.param .u64 y) f{} (.param .u64 a, .param .u32 b, .param .u64 area, .param .u64 in, .param .u64 all) {{
            {REGISTERS} ld.param.u64 %area, [area]; ld.param.u64 %in, [in]; ld.param.u64 %all, [all];",
            self.functions
        );
        self.set_all();
        emit!(self, "ld.param.u64 %d0, [a]; ld.param.u32 %r0, [b];");
        self.statements(Scope { depth: 2, is_convergent: false }, false);
        emit!(self, "mad.wide.u32 %d0, %r0, 3, %d0; st.param.u64 [y], %d0; ret; }}");
        self.functions += 1;
    }
}

/// `%out` has an `AREA` for each warp, after a first one for them all.
pub fn kernel(seed: u64) -> Kernel {
    let state = (seed ^ 0x5851_f42d).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut it =
        Generator { state, text: String::new(), labels: 0, instructions: instructions(), functions: 0, variety: 0 };
    let block = it.pick(&[[32, 1], [32, 1], [32, 3], [64, 1], [1, 1], [45, 1], [6, 7], [30, 1]]);
    let (blocks, warps) = (it.pick(&[1, 1, 3]), u32::div_ceil(block[0] * block[1], 32));
    it.variety = it.pick(&[0, 1, 3, 6]);
    emit!(it, "{}.shared .u32 cells[96];", crate::cuda::HEADER);
    (0..it.below(4)).for_each(|_| it.function());
    emit!(
        it,
        ".visible .entry k (.param .u64 out, .param .u64 in) {{ {REGISTERS} .local .align 8 .u8 own[1024];
        ld.param.u64 %all, [out]; ld.param.u64 %in, [in];
        mad.lo.u32 %i, %ctaid.x, {warps}, %warpid; mad.wide.u32 %area, %i, {AREA}, %all; add.u64 %area, %area, {AREA};
        cvta.local.u64 %a, own; mov.u32 %i, 0;
        clear: st.u64 [%a], %in; add.u64 %a, %a, 8; add.u32 %i, %i, 1; setp.lt.u32 %c, %i, 128; @%c bra clear;"
    );
    it.set_all();
    it.statements(Scope { depth: 0, is_convergent: true }, true);
    emit!(it, "mad.wide.u32 %a, %t, 256, %area; {}", ["%x0", "%x1", "%x2", "%x3"].map(one_nan).concat());
    let registers = [('r', 6, "u32"), ('d', 5, "u64"), ('f', 3, "f32"), ('x', 4, "f64")];
    let registers = registers.iter().flat_map(|&(class, count, ty)| (0..count).map(move |number| (class, number, ty)));
    for (offset, (class, number, ty)) in (1024..).step_by(8).zip(registers) {
        emit!(it, "st.{ty} [%a+{offset}], %{class}{number};");
    }
    // Which thread faults first is settled only if there is one warp. It walks off an end, or loses its alignment.
    if blocks * warps == 1 && it.below(2) == 0 {
        let (stride, step) = (it.pick(&[0, 4, 8, -4]), it.pick(&[128, 256, -128, 130]));
        let (base, access) = (it.pick(&["%area", "%a"]), it.pick(&["ld.u32 %r0, [%d0+4]", "st.u32 [%d0+4], %t"]));
        emit!(it, "cvta.local.u64 %a, own; mad.wide.s32 %d0, %t, {stride}, {base};");
        emit!(it, "walk: ld.u32 %r1, [%d0];\n{access};\nadd.u64 %d0, %d0, {step}; bra walk;");
    }
    emit!(it, "ret; }}");
    Kernel { text: it.text, blocks, block }
}
