//! Reads a directive's clauses from its source text.

#[derive(Debug, PartialEq, Eq)]
pub struct Clause {
    /// In lower case, as are the modifiers.
    pub name: String,
    /// The words before the colon.
    pub modifiers: Vec<String>,
    /// As written, with their subscripts.
    pub items: Vec<String>,
}

/// The whole directive or statement that has line `index` of `lines`, on one line.
pub fn joined(lines: &[String], index: usize) -> Option<String> {
    let is_sentinel = |word: &str| word.get(1..5).is_some_and(|it| ["$omp", "$acc"].contains(&&*it.to_lowercase()));
    // Fixed-form Fortran marks the second line instead of the first.
    let is_marked =
        |line: &String| is_sentinel(line) && line.get(5..6).is_some_and(|it| ![" ", "0", "\t"].contains(&it));
    let goes_on = |at: usize| lines[at].ends_with(['\\', '&']) || lines.get(at + 1).is_some_and(is_marked);
    lines.get(index)?;
    let first = (0..index).rev().take_while(|&at| goes_on(at)).last().unwrap_or(index);
    let last = (index..lines.len()).find(|&at| !goes_on(at)).unwrap_or(index);
    let pieces = lines[first..=last].iter().enumerate().map(|(number, line)| {
        let line = line.trim();
        let line = if number > 0 && is_sentinel(line) { line.get(6..).unwrap_or_default() } else { line };
        line.trim_matches(['\\', '&', ' '])
    });
    Some(pieces.collect::<Vec<_>>().join(" "))
}

pub fn clauses(directive: &str) -> Vec<Clause> {
    let (mut clauses, mut depth, mut start) = (Vec::<Clause>::new(), 0, 0);
    for (at, letter) in directive.char_indices() {
        match (letter, depth, clauses.last_mut()) {
            ('(', 0, _) => {
                let name = directive[..at].trim_end().rsplit([' ', ',', ')']).next().unwrap_or_default().to_lowercase();
                clauses.push(Clause { name, modifiers: Vec::new(), items: Vec::new() });
                (depth, start) = (1, at + 1);
            }
            ('(' | '[', 1.., _) => depth += 1,
            (')' | ']', 2.., _) => depth -= 1,
            (':', 1, _) if directive[..at].ends_with(':') || directive[at + 1..].starts_with(':') => {}
            (')' | ',' | ':', 1, Some(clause)) => {
                clause.items.extend(Some(directive[start..at].trim().to_owned()).filter(|item| !item.is_empty()));
                if letter == ':' {
                    let words = std::mem::take(&mut clause.items).join(" ").to_lowercase();
                    clause.modifiers.extend(words.split_whitespace().map(Into::into));
                }
                (depth, start) = (i32::from(letter != ')'), at + 1);
            }
            _ => {}
        }
    }
    clauses
}

/// An item without its subscripts.
pub fn variable(item: &str) -> String {
    let mut depth = 0;
    let is_outside = |letter: &char| {
        depth += i32::from("([".contains(*letter)) - i32::from(")]".contains(*letter));
        depth == 0 && !")] ".contains(*letter)
    };
    item.chars().filter(is_outside).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_keep_their_subscripts_and_lose_their_map_types() {
        let found = clauses("#pragma omp target map (always, to: ns::x[0:n], s.p[0:f(1, 2)]) COPY(p%u(:, 1))");
        let found: Vec<_> = found.iter().map(|it| (&*it.name, it.modifiers.join("+"), it.items.join(";"))).collect();
        let map = ("map", "always+to".into(), "ns::x[0:n];s.p[0:f(1, 2)]".into());
        assert_eq!(found, [map, ("copy", String::new(), "p%u(:, 1)".into())]);
        assert_eq!(["s.p[0:f(1, 2)]", "p(1)%u(:, 1)"].map(variable), ["s.p", "p%u"]);
    }

    #[test]
    fn a_continued_directive_is_found_from_any_of_its_lines() {
        let whole = |text: &str, index| joined(&text.lines().map(Into::into).collect::<Vec<_>>(), index).unwrap();
        for index in [1, 2] {
            assert_eq!(whole("x;\n#pragma acc data \\\n  copy(a)\ny;", index), "#pragma acc data copy(a)");
            assert_eq!(whole("x\n  !$acc data &\n  !$acc& copy(a)\ny", index), "!$acc data copy(a)");
            assert_eq!(whole("x\nC$ACC DATA\nC$ACC+COPY(A)\nC$ACC LOOP", index), "C$ACC DATA COPY(A)");
        }
    }
}
