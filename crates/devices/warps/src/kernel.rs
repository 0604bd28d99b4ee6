//! One kernel: the teams' code, with the threads' code in the place of its `GOMP_parallel`.

use crate::flow::{self, Edits, Flow};
use crate::image::Code;
use crate::ir::{self, Instruction, Statement, ptx};
use crate::lane::{Additions, Lane, MOST_STACK_BYTES};
use crate::obstacle::{Obstacle, Result};
use crate::reduction::Reductions;
use crate::schedule::Schedule;
use crate::simplify::simplify;
use crate::teams::{self, CALL as TEAMS};
use crate::{SUFFIX, atomics, frame};

const PARALLEL: &str = "GOMP_parallel";
pub const FINISH: &str = "$Lfinish";

pub fn fill(name: &str, code: Code, additions: &mut Additions) -> Result<()> {
    let outer = Lane::of(code)?;
    let flow = Flow::of(&outer.statements);
    let (&[(at, parallel)], false) = (&flow.calls(PARALLEL)[..], flow.calls(TEAMS).is_empty()) else {
        return Err(Obstacle::NotCombined);
    };
    let body = flow.constant(at, parallel.operand(2)).and_then(|name| additions.image.resolve(code.unit, name));
    let threads = Lane::of(body.filter(|body| body.unit == code.unit).ok_or(Obstacle::IndirectCall)?)?;
    prove_combined(&flow, at)?;
    if additions.image.versions[code.unit] < 6 {
        return Err(Obstacle::OldPtx);
    }

    let mut edits = Edits::new();
    let (recall, given) = Schedule::of_teams(&flow)?.give_one_to_each(&flow, &mut edits)?;
    edits.insert(
        at,
        inline(&threads.statements, parallel.operand(3), &frame::own_pointers(&flow, parallel.operand(3)))?,
    );
    let reductions = Reductions::defer(&flow, &mut edits)?;
    let arguments = load_arguments_first(&flow, &mut edits)?;
    for (index, it) in flow.sites().filter(|(_, it)| it.name() == "ret") {
        edits.insert(index, vec![jump(it, FINISH)]);
    }
    let mut statements = flow.apply(edits);
    statements = atomics::allow_private_targets(&statements, &Flow::of(&statements).offsets("%stack"))?;
    statements = frame::promote(statements, "%stack")?;
    let build = |depth| -> Result<_> {
        let before = [teams::start(depth)?, reductions.start()?, arguments.clone()].concat();
        let after = [ptx!("{FINISH}:"), reductions.finish()?, ptx!("ret;")].concat();
        Ok(simplify(teams::expand([&before, &statements, &after], &recall, &given, depth)?, teams::FIRST))
    };
    let plain = build(1)?;
    let mut statements = if teams::is_small(&plain) { build(teams::DEPTH)? } else { plain };

    let (callees, stack_bytes) = additions.redirect_calls(code.unit, &mut statements)?;
    let stack_bytes = outer.frame_bytes + threads.frame_bytes + stack_bytes;
    if stack_bytes > MOST_STACK_BYTES {
        return Err(Obstacle::LargeFrame(stack_bytes));
    }
    let text = ir::print(&statements);
    let text = format!(".visible .entry {name}{SUFFIX} (.param .u64 %in_ar0)\n{{\n{text}}}\n");
    additions.append(code.unit, &text, &callees);
    Ok(())
}

/// The teams' code runs once for each iteration now, so it may do no more than hand out iterations and reduce.
fn prove_combined(flow: &Flow, parallel: usize) -> Result<()> {
    const CALLS: [&str; 6] =
        [TEAMS, PARALLEL, "omp_get_num_teams", "omp_get_team_num", "GOMP_atomic_start", "GOMP_atomic_end"];
    // `num_threads` and `thread_limit` only bound a team's size from above, once the runtime's own limit is one thread.
    let leaves_teams_open =
        |(index, call): &flow::Site| [2, 3].map(|it| flow.constant(*index, call.operand(it))) == [Some("0"); 2];
    if !flow.calls(TEAMS).iter().all(leaves_teams_open) {
        return Err(Obstacle::NumTeams);
    }
    if flow.is_in_cycle(parallel, |it| it.callee() == Some(TEAMS)) {
        return Err(Obstacle::NotCombined);
    }
    if flow
        .sites()
        .any(|(_, it)| it.callee().is_some_and(|name| name.starts_with("__sync_") || name.starts_with("__atomic_")))
    {
        return Err(Obstacle::Reduction);
    }
    let ends_loop = |it: &Instruction| it.callee() == Some(TEAMS) || it.name() == "atom";
    let is_work = |(index, it): flow::Site| match it.callee() {
        Some(callee) => !CALLS.contains(&callee),
        None => it.name() == "bra" && flow.is_in_cycle(index, ends_loop),
    };
    if flow.sites().any(is_work) { Err(Obstacle::TeamCode) } else { Ok(()) }
}

/// The teams only read their arguments, so a thread need not do so for each of them.
fn load_arguments_first(flow: &Flow, edits: &mut Edits) -> Result<Vec<Statement>> {
    let (block, mut loads) = (flow.offsets("%ar0"), ptx!(".reg .u64 %block; ld.param.u64 %block,[%in_ar0];"));
    for (index, it) in flow.sites().filter(|(_, it)| it.opcode == "ld.u64" && it.guard.is_none()) {
        let offset = it.address().and_then(|(base, offset)| Some(block.get(base)? + offset));
        if let Some(offset) = offset.filter(|_| !edits.contains_key(&index)) {
            loads.extend(ptx!(".reg .u64 %argument{index}; ld.u64 %argument{index},[%block+{offset}];"));
            edits.insert(index, ptx!("mov.u64 {},%argument{index};", it.operand(0)));
        }
    }
    Ok(loads)
}

/// The code of a team's one thread. `data` points to the team's variables, and at the offsets `pointers` to pointers to more.
fn inline(statements: &[Statement], data: &str, pointers: &[i64]) -> Result<Vec<Statement>> {
    let (flow, mut edits) = (Flow::of(statements), Edits::new());
    Schedule::of_threads(&flow)?.give_all_to_one(&mut edits)?;
    let mut team = flow.offsets("%ar0");
    let is_pointer = |it: &Instruction| {
        let offset = it.address().and_then(|(base, offset)| Some(team.get(base)? + offset));
        it.opcode == "ld.u64" && offset.is_some_and(|offset| pointers.contains(&offset))
    };
    let loaded: Vec<_> =
        flow.sites().filter(|(_, it)| is_pointer(it)).flat_map(|(_, it)| flow.offsets(it.operand(0))).collect();
    team.extend(loaded);
    atomics::unlock(&flow, &team, &mut edits)?;
    for (index, it) in flow.sites().filter(|(_, it)| it.name() == "ret") {
        edits.insert(index, vec![jump(it, "$Ljoin")]);
    }
    let mut statements = flow.apply(edits);
    for statement in &mut statements {
        statement.rename_registers(|name| Some(name.replacen('%', "%t_", 1)));
        if statement.instruction().is_some_and(|it| it.capture("ld.param.u64 %t_ar0,[%t_in_ar0]").is_some()) {
            *statement = ptx!("mov.u64 %t_ar0,{data};").remove(0);
        }
    }
    statements.push(Statement::Label("$Ljoin".into()));
    Ok(statements)
}

fn jump(ret: &Instruction, label: &str) -> Statement {
    let mut jump = Instruction::jump(label);
    jump.guard.clone_from(&ret.guard);
    Statement::Instruction(jump)
}
