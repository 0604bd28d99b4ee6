//! The affinity format: `%[[0].]size` and a field's letter or `{name}`.

use crate::process::Global;
use crate::{league, settings, team};
use std::ffi::CStr;
use sys::cpus;
use sys::diagnostics::{self, fatal};

pub(crate) const DEFAULT_FORMAT: &str = "level %L thread %i affinity %A";
pub(crate) const FORMAT_SYNTAX: &str = "text with fields such as %n, %0.4L or %{thread_affinity}";
const WIDEST_FIELD: usize = 1 << 24;

/// What `omp_set_affinity_format` last gave.
static FORMAT: Global<Option<Vec<u8>>> = Global::new(None);

type Field = (u8, &'static str, fn() -> String);

const FIELDS: &[Field] = &[
    (b't', "team_num", || league::current().team.to_string()),
    (b'T', "num_teams", || league::current().teams.to_string()),
    (b'L', "nesting_level", || team::level().to_string()),
    (b'n', "thread_num", || team::thread_number().to_string()),
    (b'N', "num_threads", || team::size().to_string()),
    (b'a', "ancestor_tnum", parent_number),
    (b'H', "host", host_name),
    (b'P', "process_id", || std::process::id().to_string()),
    // SAFETY: `pthread_self` has no precondition.
    (b'i', "native_thread_id", || format!("{:#x}", unsafe { libc::pthread_self() })),
    (b'A', "thread_affinity", processors),
];

fn parent_number() -> String {
    team::level().checked_sub(1).and_then(team::ancestor).map_or("-1".into(), |parent| parent.number.to_string())
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the length leaves the buffer's last zero alone.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
}

fn processors() -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    super::runs(&cpus::of_this_thread()).map(run).collect::<Vec<_>>().join(",")
}

/// Expands the field at the start of `rest`, which follows a `%`.
fn expand_field(rest: &mut &[u8], value_of: impl Fn(&Field) -> String) -> Option<String> {
    let mut eat = |prefix: &[u8]| rest.strip_prefix(prefix).map(|after| *rest = after).is_some();
    if eat(b"%") {
        return Some("%".into());
    }
    let zeros = eat(b"0.");
    let right = zeros || eat(b".");
    let digits = rest.split_off(..rest.iter().take_while(|byte| byte.is_ascii_digit()).count())?;
    let width = if digits.is_empty() && !right { 0 } else { str::from_utf8(digits).ok()?.parse().ok()? };
    let (field, after) = FIELDS.iter().find_map(|field @ &(letter, name, _)| {
        Some((field, rest.strip_prefix(&[letter]).or_else(|| rest.strip_prefix(format!("{{{name}}}").as_bytes()))?))
    })?;
    *rest = after;
    let value = value_of(field);
    let padding = |fill: &str| (width <= WIDEST_FIELD).then(|| fill.repeat(width.saturating_sub(value.len())));
    Some(if zeros && !b"HA".contains(&field.0) {
        let (sign, digits) =
            value.split_at(["-", "0x"].iter().find(|&sign| value.starts_with(sign)).map_or(0, |sign| sign.len()));
        [sign, &padding("0")?, digits].concat()
    } else if right {
        padding(" ")? + &value
    } else {
        value.clone() + &padding(" ")?
    })
}

fn expand(mut rest: &[u8], value_of: impl Fn(&Field) -> String) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b'%' => text.extend(expand_field(&mut rest, &value_of)?.bytes()),
            _ => text.push(byte),
        }
    }
    Some(text)
}

/// Spaces count in a format, so only a line ending and quotes are dropped.
pub(crate) fn parse_format(text: &str) -> Option<String> {
    let text = text.trim_end_matches(['\r', '\n']);
    let text = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    expand(text.as_bytes(), |_| String::new()).map(|_| text.to_owned())
}

pub fn format() -> Vec<u8> {
    FORMAT.with(|format| format.clone()).unwrap_or_else(|| settings::get().affinity_format().into())
}

pub fn set_format(format: &[u8]) {
    FORMAT.with(|current| *current = Some(format.into()));
}

/// Describes the calling thread. An empty format stands for the current one.
pub fn capture(given: &[u8]) -> Vec<u8> {
    let format = if given.is_empty() { format() } else { given.into() };
    expand(&format, |(_, _, value)| value()).unwrap_or_else(|| {
        fatal(format_args!("bad affinity format {:?}: expected {FORMAT_SYNTAX}", String::from_utf8_lossy(&format)))
    })
}

pub fn display(format: &[u8]) {
    diagnostics::print(&[&capture(format)[..], b"\n"].concat());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_value(format: &str, value: &str) -> Option<String> {
        expand(format.as_bytes(), |_| value.into()).map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn fields_are_padded_on_the_side_that_they_ask_for() {
        assert_eq!(with_value("%n|%4a|%.4{thread_num}|%0.4a|%%", "-1").unwrap(), "-1|-1  |  -1|-001|%");
        assert_eq!(with_value("%0.6i %0.6H", "0x1f").unwrap(), "0x001f   0x1f");
    }

    #[test]
    fn a_malformed_field_is_refused() {
        for format in ["%", "%z", "%{nothing}", "%{host", "%.n", "%99999999999n"] {
            assert_eq!(with_value(format, "1"), None, "{format}");
        }
    }
}
