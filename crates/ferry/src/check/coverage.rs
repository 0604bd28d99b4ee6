//! Says how much of a run was checked, and what would check the rest.

use report::findings::{Summary, ToolName};

use crate::show::counted;

/// Sets the fields that follow from the counts.
pub fn judge(summary: &mut Summary) {
    let (mut advice, is_sampled) = (Vec::new(), summary.counts()[2..].iter().any(|&count| count > 0));
    if summary.launches == 0 && !summary.has_blind_spot {
        advice.push("build the program with -fopenmp or -fopenacc, and give it an input that reaches a region");
    }
    if is_sampled && !summary.has_hooks {
        advice.push("build with $(ferry flags --check), which sees every access");
    }
    if is_sampled {
        advice.push("give --watch NAME for one variable, or --watch all, and a small input");
    }
    summary.complete = advice.is_empty() && !summary.has_blind_spot && summary.run_once == 0;
    summary.to_complete = advice.into_iter().map(Into::into).collect();
}

pub fn lines(summary: &Summary) -> Vec<String> {
    let run = if summary.tool == ToolName::Check { "check" } else { "comparison" };
    if summary.complete {
        return vec![format!("the {run} was complete")];
    }
    let parts = [
        (
            summary.run_once,
            "region",
            "ran on the device alone, because of device addresses, input or output, or reverse offload",
        ),
        (summary.sampled_pages, "page", "watched only in part"),
        (summary.unwatched_mappings, "mapping", "not watched to the end"),
        (summary.untraced_work, "unordered operation", "not traced"),
    ];
    let parts =
        parts.iter().filter(|part| part.0 > 0).map(|&(count, noun, how)| format!("{} {how}", counted(count, noun)));
    let parts = parts.collect::<Vec<_>>().join(", ");
    let verdict = format!("the {run} was NOT COMPLETE{}{parts}", if parts.is_empty() { "" } else { ": " });
    let advice =
        (!summary.to_complete.is_empty()).then(|| format!("to complete it, {}", summary.to_complete.join("; or ")));
    [verdict].into_iter().chain(advice).collect()
}
