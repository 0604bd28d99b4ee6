//! The outline of a Fortran file, in free or fixed form.

use super::{Conditions, Kind, Outline, Scope, Token, is_name, region_of, texts, tokens};

struct Statement {
    is_directive: bool,
    tokens: Vec<Token>,
}

pub fn outline(text: &str, is_fixed_form: bool) -> Outline {
    let statements = statements(text, is_fixed_form);
    let (mut outline, mut procedures) = (Outline { is_fortran: true, ..Outline::default() }, Vec::new());
    for (index, Statement { is_directive, tokens }) in statements.iter().enumerate() {
        let (words, line) = (texts(tokens), tokens[0].line);
        if *is_directive {
            let lines = || line..=end_of_region(&words, &statements[index + 1..]).unwrap_or(line);
            outline.add_construct(tokens, lines);
            outline.directives.push(tokens.clone());
            continue;
        }
        if let ["end"] | ["end", "function" | "subroutine", ..] | ["endfunction" | "endsubroutine", ..] = words[..] {
            outline.scopes.extend(procedures.pop().map(|(kind, first)| Scope { kind, lines: first..=line }));
        } else if let Some(pair) =
            words.windows(2).find(|it| ["function", "subroutine"].contains(&it[0]) && is_name(it[1]))
        {
            procedures.push((Kind::Function(pair[1].into()), line));
        }
        outline.code.extend_from_slice(tokens);
        outline.code.extend(tokens.last().map(|last| Token { text: ";".into(), ..last.clone() }));
    }
    outline
}

/// In lower case, with their continuation lines.
fn statements(text: &str, is_fixed_form: bool) -> Vec<Statement> {
    let (mut statements, mut conditions, mut goes_on) = (Vec::<Statement>::new(), Conditions::default(), false);
    for (number, line) in (1..).zip(text.lines()) {
        if let Some(words) = line.trim_start().strip_prefix('#') {
            conditions.follow(&texts(&tokens(words, number, false).collect::<Vec<_>>()));
            continue;
        }
        let line = line.to_lowercase();
        let marks: &[char] = if is_fixed_form { &['!', 'c', '*'] } else { &[] };
        let comment = line.strip_prefix(marks).or_else(|| line.trim_start().strip_prefix('!'));
        let (model, rest) = match comment.map(|comment| (comment.get(..4), comment)) {
            Some((Some("$omp" | "$acc"), comment)) => (Some(&comment[1..4]), &comment[4..]),
            Some((_, comment)) if comment.starts_with("$ ") => (None, &comment[1..]),
            Some(_) => continue,
            None => (None, &line[..]),
        };
        // Fixed form marks a continuation line in its sixth column.
        let column = 5usize.saturating_sub(line.len() - rest.len());
        let marked = rest.get(..column).filter(|label| is_fixed_form && label.trim().is_empty());
        let marked = marked.and_then(|_| rest[column..].strip_prefix(|mark| !" 0\t".contains(mark)));
        let code = without_comment_and_strings(marked.unwrap_or(rest));
        let mut own = tokens(code.trim().trim_matches('&'), number, conditions.are_open()).peekable();
        if own.peek().is_none() {
            continue;
        }
        match statements.last_mut().filter(|_| goes_on || marked.is_some()) {
            Some(last) => last.tokens.extend(own),
            None => {
                let model = tokens(model.unwrap_or_default(), number, conditions.are_open());
                statements.push(Statement {
                    is_directive: comment.is_some_and(|it| !it.starts_with("$ ")),
                    tokens: model.chain(own).collect(),
                });
            }
        }
        goes_on = code.trim_end().ends_with('&');
    }
    statements
}

fn without_comment_and_strings(line: &str) -> String {
    let (mut quote, mut code) = (None, String::new());
    for letter in line.chars() {
        match (quote, letter) {
            (None, '!') => break,
            (None, '"' | '\'') => quote = Some(letter),
            (None, _) => code.push(letter),
            (Some(_), _) => quote = quote.filter(|&quote| quote != letter),
        }
    }
    code
}

/// The last line of the construct that `directive` starts, given the statements after it.
fn end_of_region(directive: &[&str], rest: &[Statement]) -> Option<u32> {
    if directive.get(1) == Some(&"atomic") {
        let mut own = rest.iter().take(if directive.contains(&"capture") { 2 } else { 1 });
        return Some(own.next_back()?.tokens.last()?.line);
    }
    let is_loop = directive
        .iter()
        .take_while(|&&word| word != "(")
        .any(|word| ["do", "loop", "distribute", "simd", "taskloop"].contains(word));
    let is_block = rest.first().is_some_and(|first| texts(&first.tokens) == ["block"]);
    let construct = if is_loop { Some("do") } else { is_block.then_some("block") };
    let (mut depth, mut labels) = (usize::from(construct.is_none()), Vec::new());
    rest.iter().find_map(|Statement { is_directive, tokens }| {
        let all = texts(tokens);
        let words = match all[..] {
            [_, ":", ref named @ ..] => named,
            [label, ref labelled @ ..] if !is_name(label) => labelled,
            _ => &all[..],
        };
        // One label may end several loops.
        let ended = labels.extract_if(.., |label| label == all[0]).count();
        let change = match (construct, words) {
            (None, [_, "end", _, "data", ..]) => 0,
            (None, [model, "end", name, ..]) if *is_directive && [*model, *name] == directive[..2] => -1,
            (None, _) => isize::from(*is_directive && region_of(tokens).is_some()),
            _ if ended > 0 => -(ended as isize),
            (Some(name), ["end", second, ..]) => -isize::from(name == *second),
            (Some(name), [first, ..]) if first.strip_prefix("end") == Some(name) => -1,
            (Some(name), [first, after @ ..]) if *first == name && after.first() != Some(&"=") => {
                labels.extend(after.first().filter(|it| it.parse::<u32>().is_ok()).map(ToString::to_string));
                1
            }
            _ => 0,
        };
        depth = depth.saturating_add_signed(change);
        (change < 0 && depth == 0).then(|| tokens[0].line)
    })
}
