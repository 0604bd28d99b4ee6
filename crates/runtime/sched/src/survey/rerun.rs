//! Shows that several threads may each run a whole `target teams` region, as a GPU's blocks do.
//!
//! GCC's host code is a loop around `GOMP_teams4`, with the `target` construct's private variables in the function's
//! frame or registers. The teams share those, but each thread that ran the function would have its own. That makes no
//! difference if all of this holds:
//!
//! 1. The code before and after the loop calls nothing, and writes only to the frame.
//! 2. No team reads a variable that was set before the loop and that an earlier team may have changed.
//! 3. If the address of such a variable is taken, nothing that could be using it synchronises. A write through it would
//!    then be a data race, or concern one team only.
//!
//! The method is a forward data-flow analysis of the registers and the frame.

use super::code::{Code, Graph};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use sys::arch::steps::{
    ARGUMENTS, Address, FRAME_POINTER, Flow, KEPT_BY_CALLS, Outcome, Place, REGISTERS, STACK_POINTER, Step,
};

pub const NEXT_TEAM: &str = "GOMP_teams4";
/// No access is longer.
const WIDEST: i64 = 64;
const SAVED_FRAME_POINTER: i64 = -8;
/// A frame that has been aligned is taken to lie this far below the rest, from which it is an unknown distance.
const ALIGNMENT_GAP: i64 = 1 << 40;

#[derive(Clone, Copy, PartialEq, Default)]
enum Value {
    #[default]
    Unknown,
    Constant(u64),
    /// An address, by its distance from the stack pointer at the entry.
    Frame(i64),
    /// The address of the region's block of arguments.
    Block,
    /// The word at this offset in the block, which does not change: a value, or an address outside the frame.
    Argument(i64),
    /// Something that was read through an argument.
    Mapped,
    /// What the instruction at this address gave, before the loop.
    Fixed(usize),
}

bitflags::bitflags! {
    /// Who may have put a value where it is.
    #[derive(Clone, Copy, PartialEq, Default)]
    struct Authors: u8 {
        const PROLOGUE = 1;
        const THIS_TEAM = 1 << 1;
        const EARLIER_TEAM = 1 << 2;
    }
}

#[derive(Clone, Copy, PartialEq, Default)]
struct Content {
    value: Value,
    authors: Authors,
}

impl Content {
    fn or(self, other: Self) -> Self {
        let value = if self.value == other.value { self.value } else { Value::Unknown };
        Self { value, authors: self.authors | other.authors }
    }

    fn is_handed_down(self) -> bool {
        matches!(self.value, Value::Unknown | Value::Mapped)
            && self.authors.contains(Authors::PROLOGUE | Authors::EARLIER_TEAM)
    }
}

#[derive(Clone, PartialEq)]
struct State {
    registers: [Content; REGISTERS],
    /// By offset and length. They may overlap.
    slots: BTreeMap<(i64, i64), Content>,
    /// The lowest address in the frame that other code may know.
    lent_from: i64,
}

impl State {
    fn at_entry() -> Self {
        let mut registers = [Content::default(); REGISTERS];
        registers[STACK_POINTER as usize].value = Value::Frame(0);
        registers[ARGUMENTS[0] as usize].value = Value::Block;
        Self { registers, slots: BTreeMap::new(), lent_from: i64::MAX }
    }

    /// Returns whether that changed anything.
    fn join(&mut self, other: &Self) -> bool {
        let before = self.clone();
        self.registers = std::array::from_fn(|number| self.registers[number].or(other.registers[number]));
        for key in before.slots.keys().chain(other.slots.keys()) {
            let [own, others] = [&before, other].map(|state| state.slots.get(key).copied().unwrap_or_default());
            self.slots.insert(*key, own.or(others));
        }
        self.lent_from = self.lent_from.min(other.lent_from);
        *self != before
    }

    /// Whether the two have different stack pointers, in a function that finds its variables by that.
    fn would_lose_frame(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|state| state.registers[STACK_POINTER as usize].value);
        let has_frame_pointer = self.registers[FRAME_POINTER as usize].value == Value::Frame(SAVED_FRAME_POINTER);
        matches!((own, others), (Value::Frame(a), Value::Frame(b)) if a != b && (!has_frame_pointer || a < -ALIGNMENT_GAP))
    }

    fn base(&self, address: Address) -> Value {
        address.base.map_or(Value::Unknown, |number| self.registers[number as usize].value)
    }

    /// The offset in the frame, before any index is added.
    fn in_frame(&self, address: Address) -> Option<i64> {
        if let Value::Frame(base) = self.base(address) { Some(base.wrapping_add(address.offset)) } else { None }
    }

    fn slot(&self, place: Place) -> Option<(i64, i64)> {
        let Place::Memory(address, len) = place else { return None };
        Some((self.in_frame(address).filter(|_| !address.is_indexed)?, len.into()))
    }

    fn overlapping(&self, (start, len): (i64, i64)) -> impl Iterator<Item = (&(i64, i64), &Content)> {
        self.slots.range((start - WIDEST, 0)..(start + len, 0)).filter(move |((other, len), _)| other + len > start)
    }

    fn read(&self, place: Place) -> Content {
        match (place, self.slot(place)) {
            (Place::Register(number), _) => self.registers[number as usize],
            (_, Some(slot)) => {
                let piece = |(&(start, len), &content): (&(i64, i64), &Content)| match start == slot.0 && len >= slot.1
                {
                    true => content,
                    false => Content { value: Value::Unknown, ..content },
                };
                self.overlapping(slot).map(piece).reduce(Content::or).unwrap_or_default()
            }
            (Place::Memory(address, _), None) => {
                let value = match self.base(address) {
                    Value::Block if !address.is_indexed => Value::Argument(address.offset),
                    Value::Argument(_) | Value::Mapped => Value::Mapped,
                    _ => Value::Unknown,
                };
                Content { value, ..Content::default() }
            }
        }
    }

    fn write_slot(&mut self, slot @ (start, len): (i64, i64), content: Content) {
        let overlapping: Vec<_> = self.overlapping(slot).map(|(&key, &old)| (key, old)).collect();
        for ((old_start, old_len), old) in overlapping {
            self.slots.remove(&(old_start, old_len));
            for (from, to) in
                [(old_start, start), (start + len, old_start + old_len)].into_iter().filter(|(from, to)| from < to)
            {
                let rest = self.slots.entry((from, to - from)).or_default();
                *rest = rest.or(Content { value: Value::Unknown, ..old });
            }
        }
        self.slots.insert(slot, content);
    }

    /// After a call, or a write to an unknown place. Rule 3 covers the variables that were set before the loop.
    fn forget_lent_values(&mut self) {
        for content in self.slots.range_mut((self.lent_from, 0)..).map(|(_, content)| content) {
            if content.authors != Authors::PROLOGUE && !matches!(content.value, Value::Frame(_)) {
                content.value = Value::Unknown;
            }
        }
    }
}

struct Analysis<'a> {
    graph: &'a Graph,
    /// The calls that start a team.
    starts: FxHashSet<usize>,
    /// What may run more than once, because a team has started before it.
    in_loop: FxHashSet<usize>,
    /// What runs before the first team.
    prologue: FxHashSet<usize>,
    /// The slots that hold something from before the loop when a team starts.
    shared: BTreeSet<(i64, i64)>,
    lent: BTreeSet<i64>,
    has_untraced_atomics: bool,
    has_published_address: bool,
}

/// `may_synchronise` is about all but the region's own atomic updates.
pub fn is_safe(code: &Code, graph: &Graph, entry: usize, may_synchronise: bool) -> bool {
    let calls = graph.0.iter().filter(|(_, node)| code.import_called(&node.step) == Some(NEXT_TEAM));
    let starts: FxHashSet<usize> = calls.map(|(&addr, _)| addr).collect();
    let repeated: Vec<usize> = starts.iter().copied().filter(|&addr| graph.repeats(addr, |_| false)).collect();
    let mut analysis = Analysis {
        graph,
        in_loop: graph.reach(&repeated, |_| false),
        prologue: graph.reach(&[entry], |addr| starts.contains(&addr)),
        starts,
        shared: BTreeSet::new(),
        lent: BTreeSet::new(),
        has_untraced_atomics: false,
        has_published_address: false,
    };
    let is_lent = |analysis: &Analysis| {
        analysis.shared.iter().any(|&(start, len)| analysis.lent.range(start..start + len).next().is_some())
    };
    !repeated.is_empty()
        && analysis.starts.iter().all(|&start| ends_quietly(code, graph, start))
        && analysis.run(entry).is_some()
        && !(is_lent(&analysis) && (may_synchronise || analysis.has_untraced_atomics || analysis.has_published_address))
}

/// Whether the first branch after the call has a side that only returns. That is the one for when no team is left.
fn ends_quietly(code: &Code, graph: &Graph, call: usize) -> bool {
    let is_quiet = |addr: &usize| {
        let step = &graph.0[addr].step;
        let is_call = matches!(step.flow, Flow::Call(_)) && code.import_called(step) != Some("__stack_chk_fail");
        let is_local = |address: &Address| matches!(address.base, Some(STACK_POINTER));
        !is_call && step.writes.iter().all(|place| !matches!(place, Place::Memory(address, _) if !is_local(address)))
    };
    let only_returns = |&side: &usize| {
        let reached = graph.reach(&[side], |addr| !is_quiet(&addr));
        reached.iter().all(is_quiet) && reached.iter().any(|addr| graph.0[addr].step.flow == Flow::Return)
    };
    let straight = graph.reach(&graph.0[&call].successors, |addr| graph.0[&addr].successors.len() > 1);
    let branch = straight.iter().map(|addr| &graph.0[addr].successors).find(|sides| sides.len() > 1);
    straight.iter().all(is_quiet) && branch.is_some_and(|sides| sides.iter().any(only_returns))
}

impl Analysis<'_> {
    /// None if rule 1 or 2 may be broken.
    fn run(&mut self, entry: usize) -> Option<()> {
        let mut entries: FxHashMap<usize, u32> = FxHashMap::default();
        self.graph.0.values().flat_map(|node| &node.successors).for_each(|&to| *entries.entry(to).or_default() += 1);
        // A state is kept only where ways meet or part.
        let mut states = FxHashMap::from_iter([(entry, State::at_entry())]);
        let mut pending = BTreeSet::from([entry]);
        while let Some(first) = pending.pop_first() {
            let (mut state, mut node) = (states[&first].clone(), &self.graph.0[&first]);
            self.apply(&node.step, &mut state)?;
            while let [next] = node.successors[..]
                && entries[&next] == 1
                && next != entry
            {
                node = &self.graph.0[&next];
                self.apply(&node.step, &mut state)?;
            }
            for &next in &node.successors {
                let has_changed = match states.get_mut(&next) {
                    Some(known) if known.would_lose_frame(&state) => return None,
                    Some(known) => known.join(&state),
                    None => states.insert(next, state.clone()).is_none(),
                };
                if has_changed {
                    pending.insert(next);
                }
            }
        }
        Some(())
    }

    fn apply(&mut self, step: &Step, state: &mut State) -> Option<()> {
        let is_tracked = [STACK_POINTER, FRAME_POINTER].map(|number| state.registers[number as usize].value);
        let is_tracked = is_tracked.iter().any(|value| matches!(value, Value::Frame(_)));
        if step.reads.iter().any(|&place| state.read(place).is_handed_down())
            || !(is_tracked || step.flow == Flow::Return)
        {
            return None;
        }
        self.note_addresses(step, state);
        let (content, is_prologue) = (self.result(step, state), self.prologue.contains(&step.addr));
        let slots: Vec<_> = step.writes.iter().map(|&place| state.slot(place)).collect();
        for (&place, slot) in step.writes.iter().zip(slots) {
            match (place, slot) {
                (Place::Register(number), _) => state.registers[number as usize] = content,
                (_, Some(slot)) => state.write_slot(slot, content),
                _ if is_prologue => return None,
                _ => {
                    // An address that is stored elsewhere may come back from anywhere.
                    self.has_published_address |= matches!(content.value, Value::Frame(_));
                    state.forget_lent_values();
                }
            }
        }
        let stack_pointer = &mut state.registers[STACK_POINTER as usize];
        stack_pointer.authors = Authors::empty();
        if let Value::Frame(offset) = &mut stack_pointer.value {
            *offset += step.stack_change;
        }
        if matches!(step.flow, Flow::Call(_)) {
            let changed = (0..REGISTERS).filter(|&number| !KEPT_BY_CALLS.contains(&(number as u8)));
            changed.for_each(|number| state.registers[number] = Content::default());
            match self.starts.contains(&step.addr) {
                true => self.start_team(state),
                false if is_prologue => return None,
                false => state.forget_lent_values(),
            }
        }
        Some(())
    }

    fn result(&self, step: &Step, state: &State) -> Content {
        let computed = Content::default();
        let Content { value, authors } = match step.outcome {
            Outcome::CopyOf(place) => state.read(place),
            Outcome::Constant(value) => Content { value: Value::Constant(value), ..computed },
            Outcome::AddressOf(address @ Address { is_indexed: false, .. }) => match state.in_frame(address) {
                Some(offset) => Content { value: Value::Frame(offset), ..computed },
                None if address.base.is_none() => Content { value: Value::Constant(address.offset as u64), ..computed },
                None => computed,
            },
            Outcome::Aligned => match state.registers[STACK_POINTER as usize].value {
                Value::Frame(offset) => Content { value: Value::Frame(offset - ALIGNMENT_GAP), ..computed },
                _ => computed,
            },
            Outcome::AddressOf(_) | Outcome::Computed => computed,
        };
        match value {
            _ if self.in_loop.contains(&step.addr) => Content { value, authors: authors | Authors::THIS_TEAM },
            // A register of the caller's, which is only being saved.
            Value::Unknown if step.stack_change < 0 => computed,
            Value::Unknown | Value::Mapped => Content { value: Value::Fixed(step.addr), authors: Authors::PROLOGUE },
            _ => Content { value, authors: Authors::PROLOGUE },
        }
    }

    /// Notes the addresses in the frame that the instruction makes, and so may give to others.
    fn note_addresses(&mut self, step: &Step, state: &mut State) {
        let addresses = step.reads.iter().chain(&step.writes).filter_map(|&place| match place {
            Place::Memory(address, _) => Some(address),
            Place::Register(_) => None,
        });
        let is_traced = |address: Address| {
            matches!(state.base(address), Value::Argument(_) | Value::Mapped) || address.base.is_none()
        };
        self.has_untraced_atomics |= step.is_atomic && !addresses.clone().all(is_traced);
        let made = match self.result(step, state).value {
            _ if step.writes == [Place::Register(STACK_POINTER)] => None,
            Value::Frame(offset) => Some(offset),
            _ if let Outcome::AddressOf(address) = step.outcome => state.in_frame(address),
            _ => None,
        };
        let indexed = addresses.filter(|address| address.is_indexed).filter_map(|address| state.in_frame(address));
        for offset in indexed.chain(made).collect::<Vec<_>>() {
            self.lent.insert(offset);
            state.lent_from = state.lent_from.min(offset);
        }
    }

    fn start_team(&mut self, state: &mut State) {
        let is_variable = |content: &Content| content.authors.contains(Authors::PROLOGUE);
        self.shared.extend(state.slots.iter().filter(|(_, content)| is_variable(content)).map(|(&slot, _)| slot));
        for Content { authors, .. } in state.registers.iter_mut().chain(state.slots.values_mut()) {
            if authors.contains(Authors::THIS_TEAM) {
                *authors = (*authors - Authors::THIS_TEAM) | Authors::EARLIER_TEAM;
            }
        }
    }
}
