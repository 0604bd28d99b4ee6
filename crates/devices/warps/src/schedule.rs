//! GCC's static schedule, which divides a loop's iterations among teams or threads.

use crate::flow::{Edits, Flow, Site};
use crate::ir::{Instruction, Statement, ptx};
use crate::obstacle::{Obstacle, Result};
use crate::teams::{self, COUNTED, Given};

/// Below this, team numbers that go up by a whole grid still fit an `int`.
pub const MOST_TEAMS: u32 = i32::MAX as u32 - 4 * teams::DEPTH * crate::MOST_THREADS;

/// The one division of the iterations by the count, and the calls for that count and for the member's number.
pub struct Schedule<'a> {
    counts: Vec<Site<'a>>,
    numbers: Vec<Site<'a>>,
    quotient: Site<'a>,
    remainder: Site<'a>,
}

impl<'a> Schedule<'a> {
    pub fn of_teams(flow: &Flow<'a>) -> Result<Self> {
        Self::find(flow, "omp_get_num_teams", "omp_get_team_num")
    }

    pub fn of_threads(flow: &Flow<'a>) -> Result<Self> {
        Self::find(flow, "omp_get_num_threads", "omp_get_thread_num")
    }

    /// The compiler shares these calls with the user's, so it is their results' uses that show who made them.
    fn find(flow: &Flow<'a>, count: &str, number: &str) -> Result<Self> {
        let (counts, numbers) = (flow.calls(count), flow.calls(number));
        let uses = |calls: &[Site<'a>]| {
            let copies = flow.closure(calls.iter().map(|(_, it)| it.operand(0)), is_copy);
            let mut uses: Vec<Site> = copies.iter().flat_map(|it| flow.readers(it)).copied().collect();
            uses.retain(|(_, it)| !is_copy(it));
            uses.sort_by_key(|&(index, _)| index);
            (copies, uses)
        };
        let (copies, divisions) = uses(&counts);
        let (quotient, remainder) = match divisions[..] {
            [first, second] | [second, first] if (first.1.name(), second.1.name()) == ("div", "rem") => (first, second),
            _ => return Err(Obstacle::Schedule),
        };
        let (iterations, (first, last)) = (quotient.1.operand(1), (divisions[0].0, divisions[1].0));
        let is_one_division = remainder.1.operands[1..] == quotient.1.operands[1..]
            && remainder.1.kind() == quotient.1.kind()
            && !copies.contains(iterations)
            && flow.is_straight(first, last)
            && !flow.writers(iterations).iter().any(|(index, _)| (first..last).contains(index));
        // The first members get one iteration more: `number < remainder`. Each starts near `number * quotient`.
        let shares =
            flow.closure([quotient.1.operand(0)], |it| is_copy(it) || it.name() == "add" && it.operand(2) == "1");
        let leftovers = flow.closure([remainder.1.operand(0)], is_copy);
        let is_scheduling = |(_, it): &Site| match it.name() {
            "setp" => it.read().any(|register| leftovers.contains(register)),
            "mul" | "mad" => [1, 2].iter().any(|&index| shares.contains(it.operand(index))),
            _ => false,
        };
        if is_one_division && uses(&numbers).1.iter().all(is_scheduling) {
            Ok(Self { counts, numbers, quotient, remainder })
        } else {
            Err(Obstacle::Schedule)
        }
    }

    /// A team has one thread.
    pub fn give_all_to_one(&self, edits: &mut Edits) -> Result<()> {
        self.answer("1", "0", edits)?;
        let ((at, quotient), kind) = (self.quotient, self.quotient.1.kind());
        edits.insert(at, ptx!("mov.{kind} {},{};", quotient.operand(0), quotient.operand(1)));
        edits.insert(self.remainder.0, ptx!("mov.{kind} {},0;", self.remainder.1.operand(0)));
        Ok(())
    }

    /// There are more teams than iterations, so team `i` has iteration `i`, and nothing needs dividing. Where an `int`
    /// cannot count that many, there is one tile of teams for each warp.
    ///
    /// Returns the code before the division that the count and the team's number go through.
    pub fn give_one_to_each(&self, flow: &Flow<'a>, edits: &mut Edits) -> Result<(Vec<Statement>, Given)> {
        self.answer("%teams", "%team", edits)?;
        let first = self.quotient.0.min(self.remainder.0);
        let copies = flow.closure(self.counts.iter().chain(&self.numbers).map(|(_, it)| it.operand(0)), is_copy);
        // GCC cuts the team's number to the width of the loop variable, and a grid has more teams than fit 16 bits.
        let is_narrow = |it: &Instruction| it.opcode.split('.').any(|part| matches!(part, "u8" | "s8" | "u16" | "s16"));
        if flow.sites().any(|(_, it)| copies.contains(it.operand(0)) && is_copy(it) && is_narrow(it)) {
            return Err(Obstacle::NarrowCounter);
        }
        let mut recall = Vec::new();
        for (index, it) in flow.sites().filter(|(_, it)| copies.contains(it.operand(0)) && it.results() == 1) {
            if flow.only_writer(it.operand(0)).is_none() || index < first && flow.has_label_between(index, first) {
                return Err(Obstacle::Schedule);
            }
            let code = edits.get(&index).cloned().unwrap_or_else(|| vec![Statement::Instruction(it.clone())]);
            recall.extend(code.into_iter().filter(|_| index < first));
        }
        let (iterations, bits) = (self.quotient.1.operand(1), crate::ir::width(self.quotient.1.kind()));
        let narrow = if bits == 32 { "mov.u32" } else { "cvt.u32.u64" };
        for ((at, division), result) in [(self.quotient, "0"), (self.remainder, iterations)] {
            let mut code = Vec::new();
            if at == first {
                code = ptx!(
                    "setp.lt.u{bits} %is_short,{iterations},{MOST_TEAMS}; @%is_short {narrow} %last,{iterations}; {COUNTED}:"
                );
            }
            code.extend(ptx!("@!%is_short {division} @%is_short mov.u{bits} {},{result};", division.operand(0)));
            edits.insert(at, code);
        }
        Ok((recall, Given([self.quotient.1.clone(), self.remainder.1.clone()])))
    }

    fn answer(&self, count: &str, number: &str, edits: &mut Edits) -> Result<()> {
        for (calls, value) in [(&self.counts, count), (&self.numbers, number)] {
            for (index, call) in calls {
                edits.insert(*index, ptx!("mov.u32 {},{value};", call.operand(0)));
            }
        }
        Ok(())
    }
}

fn is_copy(it: &Instruction) -> bool {
    matches!(it.name(), "mov" | "cvt")
}
