//! The assignments among a file's statements, and the clauses of its directives.

use super::{Outline, Token, is_name, texts};

#[derive(Debug, PartialEq, Eq)]
pub struct Assignment<'a> {
    /// With its members, and without subscripts.
    pub name: String,
    /// The target, as it is written.
    pub target: Vec<&'a str>,
    pub has_subscript: bool,
    /// The operator of a reduction, if it has the form of one.
    pub reduces_by: Option<&'a str>,
    /// It declares its target.
    pub is_local: bool,
    pub line: u32,
}

pub struct Statement<'a> {
    pub words: Vec<&'a str>,
    pub lines: std::ops::RangeInclusive<u32>,
    pub is_conditional: bool,
}

fn nesting(word: &str) -> i32 {
    i32::from(["(", "["].contains(&word)) - i32::from([")", "]"].contains(&word))
}

/// Each word with the number of brackets around it.
fn with_depths<'a>(words: &[&'a str]) -> impl Iterator<Item = (usize, &'a str, i32)> {
    words.iter().enumerate().scan(0, |depth, (at, &word)| {
        *depth += nesting(word);
        Some((at, word, *depth - i32::from(nesting(word) > 0)))
    })
}

fn position_of(words: &[&str], part: &[&str]) -> Option<usize> {
    let is_whole = |at: usize| at == 0 || ![".", "%"].contains(&words[at - 1]);
    (0..words.len()).find(|&at| words[at..].starts_with(part) && is_whole(at))
}

impl Outline {
    /// The heads of C's `for` and `if` go with the statement that follows them.
    pub fn statements(&self) -> Vec<Statement<'_>> {
        let mut depth = 0;
        let is_end = move |token: &Token| {
            depth = if ["{", "}"].contains(&&*token.text) { 0 } else { depth + nesting(&token.text) };
            depth <= 0 && [";", "{", "}"].contains(&&*token.text)
        };
        let all = self.code.split(is_end).filter_map(|it| Some((it, it.first()?.line..=it.last()?.line)));
        all.map(|(tokens, lines)| Statement {
            words: texts(tokens),
            lines,
            is_conditional: tokens.iter().any(|it| it.is_conditional),
        })
        .collect()
    }
}

pub fn outside_clauses<'a>(directive: &[&'a str]) -> impl Iterator<Item = &'a str> {
    with_depths(directive).filter(|&(.., depth)| depth == 0).map(|(_, word, _)| word)
}

/// The names in those of a directive's clauses that `is_wanted` picks.
pub fn listed<'a>(directive: &[&'a str], is_wanted: impl Fn(&str) -> bool) -> Vec<&'a str> {
    let mut clause = "";
    let names = with_depths(directive).filter(|&(_, word, depth)| {
        clause = if depth == 0 && is_name(word) { word } else { clause };
        depth == 1 && is_name(word) && is_wanted(clause)
    });
    names.map(|(_, word, _)| word).collect()
}

impl<'a> Statement<'a> {
    /// The counter of a loop that it starts.
    pub fn counter(&self) -> Option<&'a str> {
        let at = self.words.iter().position(|&word| word == "=").filter(|_| ["for", "do"].contains(&self.words[0]))?;
        Some(self.words[at - 1])
    }

    /// The names that it declares, if it is a plain declaration.
    pub fn declared(&self, is_fortran: bool) -> Vec<&'a str> {
        let words: Vec<_> = outside_clauses(&self.words).collect();
        let start = match words[..] {
            _ if is_fortran => words.windows(2).position(|it| it == [":", ":"]).map(|at| at + 1),
            ["else" | "return" | "goto" | "do", ..] => None,
            [first, second, ..] if is_name(first) && (is_name(second) || second == "*") => Some(0),
            _ => None,
        };
        let items = words[start.map_or(words.len(), |start| start + 1)..].split(|&word| word == ",");
        items
            .filter_map(|item| item.iter().take_while(|&&word| word != "=").filter(|word| is_name(word)).last())
            .copied()
            .collect()
    }

    pub fn assignment(&self, is_fortran: bool) -> Option<Assignment<'a>> {
        let (mut words, mut condition) = (&self.words[..], &[][..]);
        while let ["if" | "for" | "while" | "where", "(", ..] | ["else", ..] = words {
            let end = with_depths(words).find(|&(_, word, depth)| word == "else" || word == ")" && depth == 0)?.0;
            (condition, words) = (if words[0] == "if" { &words[..end] } else { &[] }, &words[end + 1..]);
        }
        let equals =
            with_depths(words).find(|&(at, word, depth)| word == "=" && depth == 0 && words.get(at + 1) != Some(&"="));
        let (target, operator, value) = match (equals.map(|(at, ..)| words.split_at(at)), words) {
            (Some(([target @ .., sign @ ("+" | "-" | "*" | "&" | "|" | "^")], value)), _) => {
                (target, Some(*sign), value)
            }
            (Some((target, value)), _) => (target, None, value),
            (
                None,
                [target @ .., "+", "+"] | [target @ .., "-", "-"] | ["+", "+", target @ ..] | ["-", "-", target @ ..],
            ) => (target, Some("+"), &[][..]),
            (None, _) => return None,
        };
        let outside: Vec<_> =
            with_depths(target).filter(|&(_, word, depth)| depth == 0 && nesting(word) == 0).collect();
        let is_joint = |word: &str| if is_fortran { word == "%" } else { [".", "-", ">"].contains(&word) };
        let is_second_name =
            |at: &usize| is_name(outside[*at].1) && !is_joint(outside[at - 1].1) && is_name(outside[0].1);
        let declared = (1..outside.len()).rfind(is_second_name);
        let name: String =
            outside[declared.unwrap_or(0)..].iter().map(|it| it.1).filter(|&it| is_name(it) || is_joint(it)).collect();
        let has_subscript = target.iter().any(|&word| nesting(word) != 0 || word == "*");
        let reduces_by = operator
            .or_else(|| reduction(target, value.get(1..)?, condition))
            .map(|it| if it == "-" { "+" } else { it });
        let (is_local, line) = (declared.is_some(), *self.lines.start());
        (!name.is_empty()).then(|| Assignment {
            name,
            target: target.into(),
            has_subscript,
            reduces_by,
            is_local,
            line,
        })
    }
}

/// The operator by which `if (condition) target = value` folds something into its target.
fn reduction<'a>(target: &[&str], value: &[&'a str], condition: &[&str]) -> Option<&'a str> {
    let Some(at) = position_of(value, target) else {
        let own = position_of(condition, target)?;
        let is_sign = |&word: &&str| ["<", ">", "lt", "le", "gt", "ge"].contains(&word);
        let sign = condition.iter().position(is_sign)?;
        return Some(if ["<", "lt", "le"].contains(&condition[sign]) == (own < sign) { "max" } else { "min" });
    };
    let function =
        value.iter().position(|&word| word == "(").filter(|&open| (1..=at).contains(&open)).map(|open| value[open - 1]);
    let extreme = ["max", "min"].into_iter().find(|name| function.is_some_and(|it| it.to_lowercase().contains(name)));
    let beside = if at == 0 { value.get(target.len()..)? } else { &value[at - 1..] };
    let is_outside = with_depths(value).nth(at).is_some_and(|(.., depth)| depth == 0);
    extreme.or(match beside {
        _ if !is_outside => None,
        ["&", "&", ..] => Some("&&"),
        ["|", "|", ..] => Some("||"),
        [".", "and", ..] => Some(".and."),
        [".", "or", ..] => Some(".or."),
        [sign @ ("+" | "-" | "*" | "&" | "|" | "^"), ..] => Some(sign),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(name: &str, text: &str) -> Option<(String, bool, Option<String>, bool)> {
        let outline = Outline::of(name.as_ref(), text);
        let statements = outline.statements();
        let it = statements[0].assignment(outline.is_fortran)?;
        Some((it.name, it.has_subscript, it.reduces_by.map(Into::into), it.is_local))
    }

    #[test]
    fn an_assignment_has_its_target_and_its_operator() {
        for (file, text, name, has_subscript, operator, is_local) in [
            ("a.c", "for (int i = 0; i < n; i++) sum += x[i];", "sum", false, Some("+"), false),
            ("a.c", "s->bins[k[i]]++;", "s->bins", true, Some("+"), false),
            ("a.c", "if (a[i] > top) top = a[i];", "top", false, Some("max"), false),
            ("a.c", "if (low > a[i]) low = a[i];", "low", false, Some("min"), false),
            ("a.cpp", "m = std::max(m, a[i]);", "m", false, Some("max"), false),
            ("a.c", "const double t = a[i] * t0;", "t", false, None, true),
            ("a.c", "u[i] = (u[i - 1] + u[i + 1]) / 2;", "u", true, None, false),
            ("a.c", "t = f(t);", "t", false, None, false),
            ("a.f90", "total = &\n a(i)**2 * total", "total", false, Some("*"), false),
            ("a.f90", "if (x == 1) P%h(i, j) = p%h(i, j) - 1", "p%h", true, Some("+"), false),
        ] {
            let expected = (name.into(), has_subscript, operator.map(Into::into), is_local);
            assert_eq!(parsed(file, text), Some(expected), "{text}");
        }
        assert_eq!(parsed("a.c", "f(x == 1);"), None);
    }
}
