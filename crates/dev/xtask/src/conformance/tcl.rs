//! As much of Tcl's syntax as DejaGnu's `{ dg-... }` comments use.

/// The words of a list, up to its end or to a closing brace that it did not open.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.find(|c| !c.is_whitespace()).filter(|&c| c != '}') {
        let mut word = String::new();
        match first {
            '{' => {
                let mut depth = 1;
                while let Some(c) = chars.next() {
                    depth += i32::from(c == '{') - i32::from(c == '}');
                    if depth == 0 {
                        break;
                    }
                    word.push(c);
                    if c == '\\' {
                        word.extend(chars.next());
                    }
                }
            }
            '"' => {
                while let Some(c) = chars.next().filter(|&c| c != '"') {
                    word.push(if c == '\\' { chars.next().map_or(c, unescape) } else { c });
                }
            }
            _ => {
                word.push(first);
                while let Some(c) = chars.next_if(|&c| !c.is_whitespace() && c != '}') {
                    word.push(c);
                }
            }
        }
        words.push(word);
    }
    words
}

fn unescape(c: char) -> char {
    match c {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        other => other,
    }
}

/// A regular expression of Tcl's in Rust's syntax, where a bracket inside a class needs an escape.
pub fn regex(pattern: &str) -> String {
    let (mut result, mut in_class, mut is_escaped) = (String::new(), false, false);
    for c in pattern.chars() {
        match c {
            '[' if !is_escaped && in_class => result.push('\\'),
            '[' | ']' if !is_escaped => in_class = c == '[',
            _ => {}
        }
        result.push(c);
        is_escaped = c == '\\' && !is_escaped;
    }
    result
}

/// Each directive's words, starting with its name.
pub fn directives(source: &str) -> impl Iterator<Item = Vec<String>> {
    source.lines().filter_map(|line| {
        let at = line.find("dg-")?;
        line[..at].strip_suffix([' ', '\t'])?.trim_end().ends_with('{').then(|| words(&line[at..]))
    })
}

/// Evaluates a selector such as `! { a && b }`. A plain list of names holds when one of them does.
pub fn selects(selector: &str, holds: &impl Fn(&str) -> bool) -> bool {
    let words = words(selector);
    match words.as_slice() {
        [name] if name == selector => holds(name),
        words => selects_words(words, holds),
    }
}

pub fn selects_words(words: &[String], holds: &impl Fn(&str) -> bool) -> bool {
    let all_hold = |conjunction: &[String]| {
        conjunction.split(|word| word == "&&").all(|term| match term {
            [not, rest @ ..] if not == "!" => !selects_words(rest, holds),
            names => names.iter().any(|name| selects(name, holds)),
        })
    };
    words.split(|word| word == "||").any(all_hold)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_substitute_and_braces_do_not() {
        let found: Vec<_> = directives(r#"/* { dg-output "a\\\[\n" {b\n{c}} d } e */"#).collect();
        assert_eq!(found, [["dg-output", "a\\[\n", r"b\n{c}", "d"]]);
    }

    #[test]
    fn selectors_nest() {
        let value = |selector| selects(selector, &|name| name == "yes");
        assert!(value("{ yes && { ! no } }") && value("no yes") && value("no || yes") && value("! { no || no }"));
        assert!(!value("yes && no") && !value("! yes") && !value("{ no }") && !value(""));
    }
}
