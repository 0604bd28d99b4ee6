//! Value numbering: takes the branches that are known, and reads each value from the first register that had it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Registers;
use super::blocks::Blocks;
use super::form::{Form, Unknown};
use crate::ir::{Instruction, width};

/// What a register holds: the number of a form.
#[derive(Clone, Copy)]
struct Held {
    form: u32,
    /// Another register had it already.
    is_copy: bool,
}

type State = Vec<Option<Held>>;

struct Numbering<'a> {
    registers: &'a Registers,
    team: &'a str,
    shares_addresses: bool,
    forms: Vec<Form>,
    numbers: FxHashMap<Form, u32>,
    unknowns: u32,
    /// The results of adding 0.0, which a second such sum leaves as they are.
    sums_with_zero: FxHashSet<Form>,
}

/// Each round assumes that loops change no register but those that an earlier round saw them change.
pub fn fold(blocks: &mut Blocks, registers: &Registers, team: &str, shares_addresses: bool) {
    let (count, empty): (_, State) = (blocks.list.len(), vec![None; registers.list.len()]);
    let (mut varying, mut is_late) = (vec![Vec::new(); count], vec![false; count]);
    loop {
        let (forms, numbers, unknowns, sums_with_zero) = Default::default();
        let mut numbering = Numbering { registers, team, shares_addresses, forms, numbers, unknowns, sums_with_zero };
        let (mut entries, mut folded, mut is_settled) = (vec![None; count], vec![Vec::new(); count], true);
        for number in 0..count {
            if number == 0 || is_late[number] {
                entries[number] = Some(empty.clone());
            }
            let Some(entry) = &mut entries[number] else { continue };
            varying[number].iter().for_each(|&register: &usize| entry[register] = None);
            let mut state = entry.clone();
            for it in &blocks.list[number].code {
                let Some(it) = numbering.step(it, &mut state) else { continue };
                if let Some(target) = blocks.target(&it) {
                    match &mut entries[target] {
                        Some(entry) if target > number => meet(entry, &state, |_| {}),
                        Some(entry) => meet(entry, &state, |register| {
                            varying[target].push(register);
                            is_settled = false;
                        }),
                        None if target > number => entries[target] = Some(state.clone()),
                        // Only a jump backwards leads there.
                        None => (is_late[target], is_settled) = (true, false),
                    }
                }
                let is_last = it.ends_block();
                folded[number].push(it);
                if is_last {
                    break;
                }
            }
        }
        if is_settled {
            // A block that is never reached keeps its code, which no branch leads to now.
            let reached = blocks.list.iter_mut().zip(folded).filter(|(_, code)| !code.is_empty());
            return reached.for_each(|(block, code)| block.code = code);
        }
    }
}

fn meet(entry: &mut State, other: &State, mut tell_lost: impl FnMut(usize)) {
    for (register, (own, other)) in entry.iter_mut().zip(other).enumerate() {
        if own.take_if(|own| other.is_none_or(|other| other.form != own.form)).is_some() {
            tell_lost(register);
        }
    }
}

impl Numbering<'_> {
    /// The instruction as it is now needed, if at all.
    fn step(&mut self, original: &Instruction, state: &mut State) -> Option<Instruction> {
        let mut it = original.clone();
        if let Some(guard) = &original.guard
            && let Some(value) = self.input(guard.trim_start_matches('!'), "pred", state).as_number()
        {
            it.guard = ((value != 0) != guard.starts_with('!')).then_some(None)?;
        }
        let sources = &original.operands[original.results()..];
        let inputs: Vec<Form> = sources.iter().map(|operand| self.input(operand, original.kind(), state)).collect();
        for (operand, form) in it.operands[original.results()..].iter_mut().zip(&inputs) {
            self.substitute(original, operand, form, state);
        }
        let result = self.registers.number(it.operand(0)).filter(|_| it.results() == 1 && it.guard.is_none());
        let Some(register) = result else {
            it.written().filter_map(|name| self.registers.number(name)).for_each(|register| state[register] = None);
            return Some(it);
        };
        let (bits, is_team) = (self.registers.list[register].bits, it.operand(0) == self.team);
        let form = match (&*it.opcode, &inputs[..]) {
            ("add.f32" | "add.f64", [other, zero] | [zero, other]) if zero.as_number() == Some(0) => {
                let sum = if self.sums_with_zero.contains(other) { other.clone() } else { self.fresh(bits, false) };
                self.sums_with_zero.insert(sum.clone());
                sum
            }
            _ => Form::of(original, bits, &inputs).filter(|_| !is_team).unwrap_or_else(|| self.fresh(bits, is_team)),
        };
        let form = self.number(form);
        let has_it = |held: &Option<Held>| held.is_some_and(|held| held.form == form);
        if has_it(&state[register]) {
            return None;
        }
        state[register] = Some(Held { form, is_copy: state.iter().any(has_it) });
        Some(it)
    }

    fn input(&mut self, operand: &str, kind: &str, state: &mut State) -> Form {
        let Some(register) = self.registers.number(operand) else {
            return Form::parse(kind, operand).unwrap_or_else(|| self.fresh(width(kind), false));
        };
        let held = state[register].get_or_insert_with(|| {
            let form = self.fresh(self.registers.list[register].bits, false);
            Held { form: self.number(form), is_copy: false }
        });
        self.forms[held.form as usize].clone()
    }

    fn substitute(&self, it: &Instruction, operand: &mut String, form: &Form, state: &State) {
        let list = &self.registers.list;
        let held = || state.iter().zip(list).filter_map(|(held, register)| Some(((*held)?, register)));
        if operand.starts_with('[') {
            let base = it.address().and_then(|(base, offset)| Some((state[self.registers.number(base)?]?, offset)));
            let Some((base, offset)) = base else { return };
            let wanted = &self.forms[base.form as usize];
            let near = held().filter_map(|(held, register)| {
                let form = &self.forms[held.form as usize];
                let is_near = held.form == base.form || self.shares_addresses && form.terms == wanted.terms;
                let offset = i32::try_from(wanted.constant.wrapping_sub(form.constant).wrapping_add(offset)).ok()?;
                (is_near && form.bits == 64 && register.kind != "f64").then_some((
                    form.constant,
                    held.is_copy,
                    &register.name,
                    offset,
                ))
            });
            near.min().into_iter().for_each(|(_, _, name, offset)| *operand = format!("[{name}+{offset}]"));
        } else if let Some(own) = self.registers.number(operand) {
            let takes_numbers =
                matches!(it.name(), "add" | "sub" | "mul" | "mad" | "fma" | "setp") && form.bits == width(it.kind());
            let number = state[own].map(|held| held.form);
            let is_first = |(held, register): &(Held, &super::Register)| {
                Some(held.form) == number
                    && !held.is_copy
                    && (register.kind == list[own].kind
                        || list[own].kind.starts_with('b') && it.kind().starts_with('b'))
            };
            match (form.as_number().filter(|_| takes_numbers), it.kind()) {
                (Some(bits), "f64") => *operand = format!("0d{bits:016x}"),
                (Some(bits), "f32") => *operand = format!("0f{:08x}", bits as u32),
                (Some(value), kind) if !kind.starts_with('f') && value != i64::MIN => *operand = value.to_string(),
                _ => held().find(is_first).into_iter().for_each(|(_, register)| operand.clone_from(&register.name)),
            }
        }
    }

    fn fresh(&mut self, bits: u32, is_team: bool) -> Form {
        self.unknowns += 1;
        Form::unknown(bits, Unknown { number: self.unknowns, is_team })
    }

    fn number(&mut self, form: Form) -> u32 {
        *self.numbers.entry(form).or_insert_with_key(|form| {
            self.forms.push(form.clone());
            self.forms.len() as u32 - 1
        })
    }
}
