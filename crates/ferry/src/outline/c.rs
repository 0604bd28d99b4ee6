//! The outline of a C or C++ file.

use super::{Conditions, Kind, Outline, Scope, Token, is_name, texts, tokens};

/// Words before a parenthesis that name no function.
const NOT_FUNCTIONS: [&str; 12] = [
    "__attribute__",
    "alignas",
    "decltype",
    "noexcept",
    "requires",
    "operator",
    "if",
    "for",
    "while",
    "switch",
    "catch",
    "sizeof",
];

pub fn outline(text: &str) -> Outline {
    let (mut outline, mut conditions, mut statements) = (Outline::default(), Conditions::default(), Vec::new());
    // Each directive with its line, and where its statement starts.
    let mut constructs = Vec::new();
    let text = without_comments_and_strings(text);
    let mut lines = (1..).zip(text.lines());
    while let Some((first, mut line)) = lines.next() {
        let (mut all, mut last) = (Vec::new(), first);
        loop {
            all.extend(tokens(line.trim_end().trim_end_matches('\\'), last, conditions.are_open()));
            let Some(next) = line.trim_end().ends_with('\\').then(|| lines.next()).flatten() else { break };
            (last, line) = next;
        }
        let mut directives = embedded_directives(&mut all);
        match texts(&all)[..] {
            ["#", "pragma", "omp" | "acc", ..] => directives.push(all[2..].to_vec()),
            ["#", ref words @ ..] => {
                conditions.follow(words);
                if let ["define", name, ..] = *words {
                    outline.scopes.push(Scope { kind: Kind::Macro(name.into()), lines: first..=last });
                    outline.code.extend_from_slice(&all[3..]);
                    // The macro may never be used.
                    directives.iter_mut().flatten().for_each(|token| token.is_conditional = true);
                    outline.directives.append(&mut directives);
                }
            }
            _ => {}
        }
        constructs.extend(directives.iter().map(|it| (it.clone(), first, statements.len())));
        outline.directives.extend(directives);
        statements.extend(Some(all).filter(|all| all.first().is_some_and(|it| it.text != "#")).into_iter().flatten());
    }
    outline.scopes.extend(functions(&statements));
    for (directive, first, start) in constructs {
        outline.add_construct(&directive, || first..=last_line_of_statement(&statements[start..]).unwrap_or(first));
    }
    outline.code.extend(statements);
    outline
}

/// Keeps every line break, and the inside of `_Pragma`'s string.
fn without_comments_and_strings(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some(start) = text.find(['/', '"', '\'']) {
        let (before, rest) = text.split_at(start);
        kept += before;
        let up_to = |end: &str| rest[2..].find(end).map_or(rest.len(), |at| 2 + at + end.len());
        let len = match rest.as_bytes() {
            [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
            [b'/', b'*', ..] => up_to("*/"),
            [b'"', b'(', ..] if before.ends_with('R') => up_to(")\""),
            // An apostrophe also separates digits.
            [quote @ (b'"' | b'\''), inside @ ..]
                if *quote == b'"' || !before.ends_with(|it: char| it.is_ascii_digit()) =>
            {
                let mut is_escaped = false;
                let is_end = |&byte: &u8| {
                    let was_escaped = is_escaped;
                    is_escaped = byte == b'\\' && !was_escaped;
                    !was_escaped && (byte == *quote || byte == b'\n')
                };
                inside.iter().position(is_end).map_or(rest.len(), |at| at + 2)
            }
            _ => {
                kept += &rest[..1];
                text = &rest[1..];
                continue;
            }
        };
        if kept.trim_end().strip_suffix('(').is_some_and(|head| head.trim_end().ends_with("_Pragma")) {
            kept += rest[..len].trim_matches('"');
        } else {
            kept.extend([' '].into_iter().chain(rest[..len].chars().filter(|&letter| letter == '\n')));
        }
        text = &rest[len..];
    }
    kept + text
}

/// Takes `_Pragma("omp ...")` and `[[omp::directive(...)]]` out of a line.
fn embedded_directives(line: &mut Vec<Token>) -> Vec<Vec<Token>> {
    let (mut directives, mut at) = (Vec::new(), 0);
    while let Some(rest) = line.get(at..).filter(|rest| !rest.is_empty()) {
        let (model, open) = match texts(&rest[..rest.len().min(5)])[..] {
            ["_Pragma", "(", "omp" | "acc", ..] => (None, 1),
            ["omp", ":", ":", "directive" | "decl", "("] => (Some(rest[0].clone()), 4),
            _ => {
                at += 1;
                continue;
            }
        };
        let close = closing(rest, open).unwrap_or(rest.len());
        directives.push(model.into_iter().chain(rest[open + 1..close].iter().cloned()).collect());
        line.drain(at..(at + close + 1).min(line.len()));
    }
    directives
}

fn nesting(token: &Token) -> i32 {
    match &*token.text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// The index of the bracket that closes the one at `open`.
fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    (open..tokens.len()).find(|&at| {
        depth += nesting(&tokens[at]);
        depth == 0
    })
}

fn last_line_of_statement(tokens: &[Token]) -> Option<u32> {
    let mut at = 0;
    loop {
        at = if nesting(tokens.get(at)?) > 0 { closing(tokens, at)? } else { at };
        let goes_on = tokens.get(at + 1).is_some_and(|next| next.text == "else");
        if [";", "}"].contains(&&*tokens[at].text) && !goes_on {
            return Some(tokens[at].line);
        }
        at += 1;
    }
}

/// The name that a declaration gives its function, if it starts at the first of `tokens` and is a function's.
pub fn function_name(tokens: &[Token]) -> Option<&Token> {
    let mut at = 0;
    loop {
        match (&*tokens.get(at)?.text, &*tokens.get(at + 1)?.text) {
            (";" | "{" | "}" | "=", _) => return None,
            (name, "(") if is_name(name) && !NOT_FUNCTIONS.contains(&name) => return Some(&tokens[at]),
            ("(" | "[", _) => at = closing(tokens, at)? + 1,
            _ => at += 1,
        }
    }
}

fn functions(tokens: &[Token]) -> Vec<Scope> {
    let (mut scopes, mut declaration, mut at) = (Vec::new(), 0, 0);
    while let Some(token) = tokens.get(at) {
        // Other braces are those of a namespace or a class, which may have functions.
        if token.text == "{"
            && let Some((name, end)) = function_name(&tokens[declaration..=at]).zip(closing(tokens, at))
        {
            scopes.push(Scope { kind: Kind::Function(name.text.clone()), lines: name.line..=tokens[end].line });
            at = end;
        }
        if [";", "{", "}"].contains(&&*tokens[at].text) {
            declaration = at + 1;
        }
        at += 1;
    }
    scopes
}
