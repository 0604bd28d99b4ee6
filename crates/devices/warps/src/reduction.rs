//! Reductions across teams. A CUDA thread sums up its teams in a register. When all are done, each warp combines its
//! lanes, and one thread combines the block's warps and updates the variable.

use std::collections::{HashMap, HashSet};

use crate::atomics;
use crate::flow::{Edits, Flow, Site};
use crate::ir::{Instruction, Statement, ptx, width};
use crate::obstacle::{Obstacle, Result};

const WARPS: u32 = crate::MOST_BLOCK_THREADS / 32;

#[derive(Default)]
pub struct Reductions {
    /// The instruction that combines two values, and its identity.
    operators: Vec<(String, &'static str)>,
}

/// What is known of a kernel's registers.
struct Search<'a, 'b> {
    flow: &'b Flow<'a>,
    frame: HashMap<&'a str, i64>,
    edits: &'b mut Edits,
    found: Reductions,
}

impl Reductions {
    /// Every atomic update in the teams' own code must be one of a reduction.
    pub fn defer(flow: &Flow, edits: &mut Edits) -> Result<Self> {
        let mut search = Search { flow, frame: flow.offsets("%stack"), edits, found: Self::default() };
        for site in flow.sites().filter(|(_, it)| it.name() == "atom") {
            if site.1.has("cas") { search.swap_loop(site) } else { search.update(site) }.ok_or(Obstacle::Reduction)?;
        }
        for section in atomics::locked_sections(flow, Obstacle::Reduction)? {
            search.locked(section).ok_or(Obstacle::Reduction)?;
        }
        Ok(search.found)
    }

    pub fn start(&self) -> Result<Vec<Statement>> {
        let mut code = Vec::new();
        for (index, (opcode, identity)) in self.operators.iter().enumerate() {
            let bits = bits(opcode);
            code.extend(ptx!(
                ".reg .b{bits} %sum{index}; .reg .u64 %target{index}; .shared .align 8 .b8 %warps{index}[{}];
                mov.b{bits} %sum{index},{identity}; mov.u64 %target{index},0;",
                16 * WARPS
            ));
        }
        Ok(code)
    }

    /// A thread that never came to a reduction has no target. All others have the same one, so `or` finds it.
    pub fn finish(&self) -> Result<Vec<Statement>> {
        if self.operators.is_empty() {
            return Ok(Vec::new());
        }
        let (mut in_warp, mut publish, mut in_block) = (String::new(), String::new(), String::new());
        let shuffle = |bits, to: &str, from: &str| match bits {
            32 => format!("shfl.sync.bfly.b32 {to},{from},%distance,31,0xffffffff;"),
            _ => format!(
                "mov.b64 {{%low,%high}},{from}; shfl.sync.bfly.b32 %low,%low,%distance,31,0xffffffff;
                shfl.sync.bfly.b32 %high,%high,%distance,31,0xffffffff; mov.b64 {to},{{%low,%high}};"
            ),
        };
        for (index, (opcode, _)) in self.operators.iter().enumerate() {
            let (bits, sum, target) = (bits(opcode), format!("%sum{index}"), format!("%target{index}"));
            let (other, old, new) = (format!("%other{bits}"), format!("%seen{bits}"), format!("%next{bits}"));
            let (add_sum, add_target) =
                (format!("{opcode} {sum},{sum},{other};"), format!("or.b64 {target},{target},%other64;"));
            in_warp +=
                &[shuffle(bits, &other, &sum), add_sum.clone(), shuffle(64, "%other64", &target), add_target.clone()]
                    .concat();
            let slot = format!("mov.u64 %slot,%warps{index}; mad.wide.u32 %slot,%warp,16,%slot;");
            publish += &format!("{slot} @%is st.shared.b{bits} [%slot],{sum}; @%is st.shared.b64 [%slot+8],{target};");
            in_block += &format!(
                "mov.u32 %warp,%ntid.y;
                $Lwarp{index}: sub.u32 %warp,%warp,1; setp.eq.u32 %is,%warp,0; @%is bra $Lblock{index};
                {slot} ld.shared.b{bits} {other},[%slot]; {add_sum} ld.shared.b64 %other64,[%slot+8]; {add_target}
                bra $Lwarp{index};
                $Lblock{index}: setp.eq.u64 %is,{target},0; @%is bra $Lreduced{index}; ld.b{bits} {other},[{target}];
                $Lswap{index}: mov.b{bits} {old},{other}; {opcode} {new},{old},{sum};
                atom.cas.b{bits} {other},[{target}],{old},{new}; setp.ne.b{bits} %is,{other},{old}; @%is bra $Lswap{index};
                $Lreduced{index}: "
            );
        }
        Ok(ptx!(
            ".reg .pred %is; .reg .u32 %distance; .reg .u32 %warp; .reg .u64 %slot; .reg .b32 %low; .reg .b32 %high;
            .reg .b32 %other32; .reg .b32 %seen32; .reg .b32 %next32; .reg .b64 %other64; .reg .b64 %seen64; .reg .b64 %next64;
            mov.u32 %distance,16;
            $Llanes: {in_warp} shr.u32 %distance,%distance,1; setp.ne.u32 %is,%distance,0; @%is bra $Llanes;
            mov.u32 %low,%tid.x; mov.u32 %warp,%tid.y; setp.eq.u32 %is,%low,0; {publish}
            bar.sync 0; or.b32 %low,%low,%warp; setp.ne.u32 %is,%low,0; @%is bra $Lreduced; {in_block} $Lreduced:"
        ))
    }
}

impl<'a> Search<'a, '_> {
    /// `atom.add _,[target],value`
    fn update(&mut self, (index, atom): Site<'a>) -> Option<()> {
        self.flow.readers(atom.operand(0)).is_empty().then_some(())?;
        self.accumulate(index, atom, &atomics::operator(atom)?, atom.operand(2))
    }

    /// `old = *target; do found = cas(target, old, old + value) while (found != old, old = found)`
    fn swap_loop(&mut self, (index, swap): Site<'a>) -> Option<()> {
        let (flow, [found, old, new]) = (self.flow, [0, 2, 3].map(|index| swap.operand(index)));
        let is_move = |it: &Instruction| it.name() == "mov";
        let (_, mut operation) = flow.only_writer(new)?;
        while is_move(operation) && operation.operand(1) != operation.operand(0) {
            operation = flow.only_writer(operation.operand(1)).filter(|&(at, _)| flow.is_straight(at, index))?.1;
        }
        let olds = flow.closure([old, found], is_move);
        let value = other_operand(operation, |register| olds.contains(register))?;
        let all: HashSet<&str> = olds.union(&flow.closure([operation.operand(0)], is_move)).copied().collect();
        let is_test = |it: &Instruction| it.name() == "setp" && it.read().all(|register| olds.contains(register));
        let mut readers = all.iter().flat_map(|register| flow.readers(register));
        let is_contained = readers.all(|&(_, it)| is_move(it) || it == operation || it == swap || is_test(it));
        (is_contained && atomics::is_retried(flow, swap) && flow.is_in_cycle(index, |it| it.callee().is_some()))
            .then_some(())?;
        let at = flow.only_writer(operation.operand(0))?.0;
        (flow.is_straight(at, index) && !flow.writers(value).iter().any(|(it, _)| (at..index).contains(it)))
            .then_some(())?;
        self.accumulate(index, swap, &operation.opcode, value)?;
        self.edits.get_mut(&index)?.extend(crate::ir::parse(&format!("mov.{} {found},{old};", swap.kind())).ok()?);
        // The first guess is not needed now.
        for &(at, load) in olds.iter().flat_map(|register| flow.writers(register)).filter(|(_, it)| it.name() == "ld") {
            self.edits.insert(at, crate::ir::parse(&format!("mov.{} {},0;", swap.kind(), load.operand(0))).ok()?);
        }
        Some(())
    }

    /// `*target = *target + value`, for each of several variables.
    fn locked(&mut self, section: std::ops::RangeInclusive<usize>) -> Option<()> {
        let flow = self.flow;
        let inside = || flow.sites().filter(|(index, _)| section.contains(index));
        let sole = |register| {
            flow.only_writer(register).filter(|(index, _)| section.contains(index) && flow.readers(register).len() == 1)
        };
        for (index, store) in inside().filter(|(_, it)| it.name() == "st") {
            let (at, operation) = sole(store.operand(1))?;
            let load = |register| {
                sole(register)
                    .filter(|(_, it)| it.name() == "ld" && it.address() == store.address() && it.kind() == store.kind())
            };
            let value = other_operand(operation, |register| load(register).is_some())?;
            (bits(&operation.opcode) == width(store.kind())).then_some(())?;
            self.accumulate(at, store, &operation.opcode, value)?;
            let (loaded, _) = load(operation.operand(1)).or(load(operation.operand(2)))?;
            // The target's address is known by the time of the load.
            self.edits.extend([loaded, index].map(|index| (index, Vec::new())));
        }
        // Nothing else may look at a variable, since its value is no longer kept up.
        let is_address = |register: &str| flow.sites().any(|(_, it)| it.address().is_some_and(|it| it.0 == register));
        let is_harmless = |(index, it): Site| match it.address() {
            Some((base, _)) => {
                self.edits.contains_key(&index) || self.frame.contains_key(base) || is_address(it.operand(0))
            }
            None => true,
        };
        inside().all(is_harmless).then_some(())?;
        self.edits.extend([*section.start(), *section.end()].map(|index| (index, Vec::new())));
        Some(())
    }

    fn accumulate(&mut self, index: usize, access: &'a Instruction, opcode: &str, value: &str) -> Option<()> {
        let (base, offset) =
            access.address().filter(|&(base, _)| base.starts_with('%') && self.is_invariant(base, 8))?;
        let number = self.found.operators.len();
        self.found.operators.push((opcode.into(), identity(opcode)?));
        let code = format!("{opcode} %sum{number},%sum{number},{value}; add.u64 %target{number},{base},{offset};");
        self.edits.insert(index, crate::ir::parse(&code).ok()?);
        Some(())
    }

    /// Whether an operand comes from the kernel's arguments and symbols alone, so that all teams agree on it.
    fn is_invariant(&self, operand: &str, depth: u32) -> bool {
        let is_computed = |(_, it): Site| {
            matches!(it.name(), "mov" | "add" | "cvta" | "ld") && it.read().all(|it| self.is_invariant(it, depth - 1))
        };
        operand == "%in_ar0"
            || depth > 0 && !self.frame.contains_key(operand) && self.flow.only_writer(operand).is_some_and(is_computed)
    }
}

/// Of an operation on the variable and a value, the value.
fn other_operand<'a>(operation: &'a Instruction, is_variable: impl Fn(&'a str) -> bool) -> Option<&'a str> {
    match &operation.operands[..] {
        [_, variable, value] | [_, value, variable] if is_variable(variable) && !is_variable(value) => Some(value),
        _ => None,
    }
}

fn bits(opcode: &str) -> u32 {
    width(opcode.rsplit('.').next().unwrap_or_default())
}

/// `min` and `max` return the operand that is a number.
fn identity(opcode: &str) -> Option<&'static str> {
    Some(match opcode {
        "add.u32" | "add.s32" | "add.u64" | "add.s64" | "or.b32" | "or.b64" | "xor.b32" | "xor.b64" => "0",
        "max.u32" | "max.u64" => "0",
        "mul.lo.u32" | "mul.lo.u64" => "1",
        "and.b32" | "min.u32" => "0xffffffff",
        "and.b64" | "min.u64" => "0xffffffffffffffff",
        "min.s32" | "min.f32" | "max.f32" => "0x7fffffff",
        "min.s64" | "min.f64" | "max.f64" => "0x7fffffffffffffff",
        "max.s32" | "add.f32" => "0x80000000",
        "max.s64" | "add.f64" => "0x8000000000000000",
        "mul.f32" => "0x3f800000",
        "mul.f64" => "0x3ff0000000000000",
        _ => return None,
    })
}
