//! `OMP_DISPLAY_ENV`, in the format that the specification gives.

use super::places::{Places, runs};
use super::values::{BINDINGS, OFFLOAD_POLICIES, SCHEDULES, WAIT_POLICIES};
use super::variable::{Scope, Variable};
use super::{INVALID_DEVICE, OffloadPolicy, ProcBind, RuntimeSchedule, ScheduleKind, hooks};
use crate::allocator::AllocatorSetting;
use sys::diagnostics;

/// The version of OpenMP that GCC 16 announces.
const OPENMP_VERSION: u32 = 202_111;

struct Listing(String);

impl Listing {
    fn line(&mut self, scope: &str, name: &str, value: &str) {
        self.0 += &format!("  [{scope}] {name} = '{value}'\n");
    }

    /// The host's value, and then those that were set for devices.
    fn scoped<T>(&mut self, variable: &Variable<T>, hosts: &T, show: impl Fn(&T) -> String) {
        self.line("host", variable.name, &show(hosts));
        for (scope, value) in &variable.values {
            let scope = match scope {
                Scope::Host => continue,
                Scope::All => "all".into(),
                Scope::Devices => "device".into(),
                Scope::Device(number) => number.to_string(),
            };
            self.line(&scope, variable.name, &show(value));
        }
    }
}

fn name_of<T: PartialEq>(names: &[(&str, T)], value: &T) -> String {
    names.iter().find(|(_, named)| named == value).map_or("", |(name, _)| name).into()
}

fn boolean(value: &bool) -> String {
    value.to_string().to_uppercase()
}

fn list<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(",")
}

fn binding(bind: &ProcBind) -> String {
    match bind {
        ProcBind::False | ProcBind::True => boolean(&(*bind == ProcBind::True)),
        _ => name_of(BINDINGS, bind),
    }
}

fn schedule(&RuntimeSchedule { kind, chunk, is_monotonic }: &RuntimeSchedule) -> String {
    let modifier = match (is_monotonic, kind == ScheduleKind::Static) {
        (true, false) => "MONOTONIC:",
        (false, true) => "NONMONOTONIC:",
        _ => "",
    };
    let is_default = chunk == RuntimeSchedule::new(kind, 0, false).chunk;
    format!("{modifier}{}{}", name_of(SCHEDULES, &kind), if is_default { String::new() } else { format!(",{chunk}") })
}

fn places(places: &Places) -> String {
    list(places, |place| {
        let run = |run: &[u32]| if run.len() == 1 { run[0].to_string() } else { format!("{}:{}", run[0], run.len()) };
        format!("{{{}}}", runs(place).map(run).collect::<Vec<_>>().join(","))
    })
}

/// Prints the initial settings on standard error; with `verbose`, GNU's own too.
pub fn display(verbose: bool) {
    let all = super::get();
    let (derived, icvs) = (all.derived(), all.initial_icvs());
    let mut out = Listing(format!("\nOPENMP DISPLAY ENVIRONMENT BEGIN\n  _OPENMP = '{OPENMP_VERSION}'\n"));
    let stack_size = all.stack_size().unwrap_or(0);
    let wait_policy = all.wait_policy.get(all.device).unwrap_or(&0);
    out.scoped(&all.dynamic, &icvs.dynamic, boolean);
    out.scoped(&all.nested, &(icvs.max_active_levels > 1), boolean);
    out.scoped(&all.threads, &derived.threads, |threads| list(threads, u32::to_string));
    out.scoped(&all.schedule, &icvs.schedule, schedule);
    out.scoped(&all.bindings, &derived.bindings, |bindings| list(bindings, binding));
    out.scoped(&all.places, &derived.places, places);
    out.scoped(&all.stack_size, &stack_size, usize::to_string);
    out.scoped(&all.wait_policy, wait_policy, |policy| name_of(WAIT_POLICIES, policy));
    out.scoped(&all.thread_limit, &icvs.thread_limit, u32::to_string);
    out.scoped(&all.max_active_levels, &icvs.max_active_levels.into(), u32::to_string);
    out.scoped(&all.teams, &all.teams(), u32::to_string);
    out.scoped(&all.teams_thread_limit, &all.teams_thread_limit(), u32::to_string);
    let default_device = all.default_device.get(None).copied().unwrap_or_else(|| {
        let has_none = all.offload_policy() == OffloadPolicy::Mandatory && (hooks().num_devices)() == 0;
        if has_none { INVALID_DEVICE } else { 0 }
    });
    out.line("all", all.cancellation.name, &boolean(&all.cancellation()));
    out.line("all", all.default_device.name, &default_device.to_string());
    out.line("all", all.max_task_priority.name, &derived.max_task_priority.to_string());
    out.line("all", all.display_affinity.name, &boolean(&derived.display_affinity));
    out.scoped(&all.affinity_format, &all.affinity_format().to_owned(), String::clone);
    let allocator = all.allocator.get(all.device).cloned().unwrap_or_default();
    out.scoped(&all.allocator, &allocator, |setting: &AllocatorSetting| setting.text.clone());
    out.line("all", all.offload_policy.name, &name_of(OFFLOAD_POLICIES, &all.offload_policy()));
    if verbose {
        out.scoped(&all.cpu_affinity, all.cpu_affinity.get(all.device).unwrap_or(&Places::new()), places);
        out.scoped(&all.gnu_stack_size, &stack_size, usize::to_string);
        out.scoped(&all.spin_count, &all.spin_count(), u64::to_string);
    }
    out.0 += "OPENMP DISPLAY ENVIRONMENT END\n";
    diagnostics::print(out.0.as_bytes());
}
