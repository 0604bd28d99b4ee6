//! The loop in which a CUDA thread runs its teams.
//!
//! A warp takes a tile of `32 * depth` neighbouring teams, `depth` to a lane, and then the tile that is a grid further.
//! While a lane's teams all have an iteration, it runs a copy of the code in which that is known.

use std::collections::HashSet;

use crate::ir::{Instruction, Statement, ptx};
use crate::obstacle::Result;
use crate::simplify;

pub const CALL: &str = "GOMP_teams4";
/// Where the loop's iterations have been counted: `%is_short` and `%last` are set, and nothing is divided yet.
pub const COUNTED: &str = "$Lcounted";
/// A team number in the copy.
pub const FIRST: &str = "%first";
const TILE: &str = "$Ltile";
/// Small loops take several teams at once, which share the work of finding addresses.
pub const DEPTH: u32 = 4;

/// `%done` counts the teams that a lane has run in its tile.
/// Neighbouring tiles go to different blocks, so that a short loop still has many multiprocessors.
pub fn start(depth: u32) -> Result<Vec<Statement>> {
    let tile = 32 * depth;
    Ok(ptx!(
        ".reg .u32 %team; .reg .u32 %teams; .reg .u32 %last; .reg .u32 %leap; .reg .u32 %limit; .reg .u32 %spare;
        .reg .u32 %done; .reg .u32 {FIRST}; .reg .pred %is_short; .reg .pred %has_team;
        $Lstart: mov.u32 %done,0; mov.u32 %team,%tid.y; mov.u32 %spare,%tid.x;
        mov.u32 %teams,%nctaid.x; mov.u32 %last,%ctaid.x; mad.lo.u32 %team,%team,%teams,%last;
        mad.lo.u32 %team,%team,{tile},%spare;
        mov.u32 %spare,%ntid.y; mul.lo.u32 %teams,%teams,%spare; mul.lo.u32 %teams,%teams,{tile};
        sub.u32 %last,%teams,1; sub.u32 %leap,%teams,{};",
        tile - 32
    ))
}

/// Replaces the calls of `GOMP_teams4` in `code`, and adds the copy. `recall` makes again what the code before [`COUNTED`] has
/// derived from `%team`, and `given` stands for the division where each team has one iteration.
pub fn expand(
    [before, code, after]: [&[Statement]; 3],
    recall: &[Statement],
    given: &Given,
    depth: u32,
) -> Result<Vec<Statement>> {
    let inner = 32 * (depth - 1);
    let call = |it: &Statement| it.instruction().filter(|it| it.callee() == Some(CALL)).cloned();
    let is_counted = |it: &Statement| matches!(it, Statement::Label(name) if name == COUNTED);
    // OpenMP has all teams agree on the count, so the first one's stands.
    let is_counting =
        |it: &Statement| it.instruction().is_some_and(|it| matches!(it.operand(0), "%is_short" | "%last"));
    let (mut all, mut joins) = (before.to_vec(), vec![COUNTED.to_owned()]);
    for (index, statement) in code.iter().enumerate() {
        if let Some(call) = call(statement) {
            joins.push(format!("$Lcall{index}"));
            // It says whether there is a team to run. Its last argument is true at the first call.
            all.extend(ptx!(
                "$Lcall{index}: mov.u32 {0},1; setp.ne.u32 %has_team,{1},0; @%has_team bra $Lcalled{index};
                add.u32 %done,%done,1; and.b32 %done,%done,{2}; setp.eq.u32 %has_team,%done,0; selp.u32 %spare,%leap,32,%has_team;
                add.u32 %team,%team,%spare; setp.le.u32 %has_team,%team,%last; selp.u32 {0},1,0,%has_team;
                $Lcalled{index}:",
                call.operand(0),
                call.operand(5),
                depth - 1
            ));
        } else if is_counted(statement) {
            all.extend(ptx!(
                "sub.u32 %limit,%last,{inner}; setp.eq.and.u32 %has_team,%done,0,%is_short; @!%has_team bra {COUNTED};
                setp.lt.s32 %has_team,%team,%limit; @%has_team bra {TILE}; {COUNTED}:"
            ));
            all.extend_from_slice(recall);
        } else {
            all.push(statement.clone());
        }
    }
    all.extend_from_slice(after);
    let shared = simplify::live_at(&all, &joins);
    all.extend(ptx!("{TILE}: mov.u32 {FIRST},%team;"));
    for copy in 0..depth {
        let (mut body, mut tail) = (ptx!("$Lcopy{copy}: add.u32 %team,{FIRST},{};", 32 * copy), Vec::new());
        body.extend_from_slice(recall);
        body.extend(ptx!("bra {COUNTED}_{copy};"));
        let (step, next) = match copy + 1 == depth {
            true => {
                ("%teams".into(), format!("setp.lt.s32 %has_team,%team,%limit; @%has_team bra {TILE}; bra {COUNTED};"))
            }
            false => ((32 * (copy + 1)).to_string(), format!("bra $Lcopy{};", copy + 1)),
        };
        // `body` runs from the division to the next call, and `tail` from there to the division.
        for (index, statement) in code.iter().enumerate().filter(|(_, it)| !it.is_directive() && !is_counting(it)) {
            if let Some(call) = call(statement) {
                body.extend(ptx!(
                    "add.u32 %team,{FIRST},{step}; mov.u32 {},1; bra $Lcalled{index}_{copy};",
                    call.operand(0)
                ));
                tail.extend(ptx!("bra $Lcall{index}; $Lcalled{index}_{copy}:"));
            } else {
                body.push(relabelled(&given.replace(statement), &format!("_{copy}")));
                tail.extend(if is_counted(statement) {
                    ptx!("{next}")
                } else {
                    vec![relabelled(statement, &format!("_{copy}t"))]
                });
            }
        }
        let declarations = code.iter().filter(|it| it.declared().is_some_and(|(_, name)| !shared.contains(name)));
        let own: HashSet<&str> = declarations.clone().filter_map(|it| Some(it.declared()?.1)).collect();
        for mut statement in declarations.cloned().chain(body).chain(tail) {
            statement.rename_registers(|name| own.contains(name).then(|| format!("{name}_copy{copy}")));
            all.push(statement);
        }
    }
    Ok(all)
}

/// The instructions for the quotient and the remainder of the iterations by the teams.
pub struct Given(pub [Instruction; 2]);

impl Given {
    /// As if there were exactly as many teams as iterations.
    fn replace(&self, statement: &Statement) -> Statement {
        let mut statement = statement.clone();
        if let Statement::Instruction(it) = &mut statement
            && it.guard.as_deref().is_some_and(|guard| guard.ends_with("%is_short"))
            && let Some(which) = self.0.iter().position(|division| division.operand(0) == it.operand(0))
        {
            (it.guard, it.opcode) = (None, format!("mov.{}", self.0[which].kind()));
            it.operands = vec![it.operand(0).into(), ["1", "0"][which].into()];
        }
        statement
    }
}

fn relabelled(statement: &Statement, suffix: &str) -> Statement {
    let mut statement = statement.clone();
    match &mut statement {
        Statement::Label(name) => *name += suffix,
        Statement::Instruction(it) if it.name() == "bra" && it.operand(0) != crate::kernel::FINISH => {
            it.operands[0] += suffix
        }
        _ => {}
    }
    statement
}

/// Whether the simplified copy is a short loop with no branch but its own.
pub fn is_small(simplified: &[Statement]) -> bool {
    const MOST_INSTRUCTIONS: usize = 20;
    let copy = simplified.iter().skip_while(|it| !matches!(it, Statement::Label(name) if name == TILE));
    let mut instructions = copy.filter_map(Statement::instruction).take(MOST_INSTRUCTIONS);
    instructions.find(|it| matches!(it.name(), "bra" | "call")).is_some_and(|it| it.operand(0) == TILE)
}
