//! The affinity format: `%[[0].]size` and a field's letter or `{name}`.

pub(crate) const DEFAULT_FORMAT: &str = "level %L thread %i affinity %A";
pub(crate) const FORMAT_SYNTAX: &str = "text with fields such as %n, %0.4L or %{thread_affinity}";
const WIDEST_FIELD: usize = 1 << 24;

const FIELDS: [(u8, &str); 10] = [
    (b't', "team_num"),
    (b'T', "num_teams"),
    (b'L', "nesting_level"),
    (b'n', "thread_num"),
    (b'N', "num_threads"),
    (b'a', "ancestor_tnum"),
    (b'H', "host"),
    (b'P', "process_id"),
    (b'i', "native_thread_id"),
    (b'A', "thread_affinity"),
];

/// Expands the field at the start of `rest`, which follows a `%`.
fn expand_field(rest: &mut &[u8], value_of: impl Fn(u8) -> String) -> Option<String> {
    let mut eat = |prefix: &[u8]| rest.strip_prefix(prefix).map(|after| *rest = after).is_some();
    if eat(b"%") {
        return Some("%".into());
    }
    let zeros = eat(b"0.");
    let right = zeros || eat(b".");
    let digits = rest.split_off(..rest.iter().take_while(|byte| byte.is_ascii_digit()).count())?;
    let width = if digits.is_empty() && !right { 0 } else { str::from_utf8(digits).ok()?.parse().ok()? };
    let (field, after) = FIELDS.iter().find_map(|&(letter, name)| {
        Some((letter, rest.strip_prefix(&[letter]).or_else(|| rest.strip_prefix(format!("{{{name}}}").as_bytes()))?))
    })?;
    *rest = after;
    let value = value_of(field);
    let padding = |fill: &str| (width <= WIDEST_FIELD).then(|| fill.repeat(width.saturating_sub(value.len())));
    Some(if zeros && !b"HA".contains(&field) {
        let (sign, digits) =
            value.split_at(["-", "0x"].iter().find(|&sign| value.starts_with(sign)).map_or(0, |sign| sign.len()));
        [sign, &padding("0")?, digits].concat()
    } else if right {
        padding(" ")? + &value
    } else {
        value.clone() + &padding(" ")?
    })
}

/// `value_of` gets each field's letter.
pub(crate) fn expand(mut rest: &[u8], value_of: impl Fn(u8) -> String) -> Option<Vec<u8>> {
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
