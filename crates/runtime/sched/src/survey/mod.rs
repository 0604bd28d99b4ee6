//! What a region and the functions that it calls do, read from their machine code.

mod code;
mod imports;
mod rerun;
mod walk;

pub(crate) use code::Code;

use code::Graph;

/// The `num_threads` clauses of a region's `parallel` constructs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Debug)]
pub enum Forks {
    #[default]
    None,
    WithoutClause,
    AtMost(u32),
    Computed,
}

#[derive(Clone, Copy, Default, Debug)]
pub struct Survey {
    /// It asks for its team's number and has a loop, as with `distribute`. Otherwise more teams would gain nothing.
    pub divides_work: bool,
    pub forks: Forks,
    /// Each team has one parallel region and little else, as in `teams distribute parallel for`.
    pub forks_once: bool,
    /// The sum of the frames of fixed size.
    pub stack_bytes: usize,
    /// By recursion, frames of variable size or unknown code.
    pub may_need_more_stack: bool,
    /// For a target region: several threads may each run all of it.
    pub can_rerun: bool,
    /// All that it can reach is known, and has no thread-local data, system call or other way to tell threads apart.
    pub is_portable: bool,
}

impl Survey {
    pub(crate) fn of(code: &Code, entry: usize) -> Self {
        let graph = Graph::of(code, entry);
        let found = walk::walk(code, graph.as_ref(), entry);
        let starts_team = |graph: &Graph, addr| code.import_called(&graph.0[&addr].step) == Some(rerun::NEXT_TEAM);
        let is_once = |addr: &usize| {
            graph
                .as_ref()
                .is_none_or(|graph| graph.0.contains_key(addr) && !graph.repeats(*addr, |at| starts_team(graph, at)))
        };
        let is_safe = |graph| rerun::is_safe(code, graph, entry, found.synchronises || found.has_unknown_code);
        Self {
            divides_work: found.asks_for_team && !found.backward_jumps.iter().all(is_once),
            forks: found.forks,
            forks_once: !found.fork_calls.is_empty() && found.fork_calls.iter().all(is_once),
            stack_bytes: found.stack_bytes,
            may_need_more_stack: found.may_need_more_stack || found.has_unknown_code,
            can_rerun: !found.catches_exceptions && graph.as_ref().is_some_and(is_safe),
            is_portable: !found.depends_on_thread && !found.has_unknown_code,
        }
    }
}
