//! A function's statements, which print as the PTX that they were read from.

use std::fmt::{self, Display, Write};
use std::rc::Rc;

use crate::obstacle::{Obstacle, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Open,
    Close,
    Label(String),
    /// With its semicolon.
    Directive(String),
    Instruction(Instruction),
}

/// A call, with the block that passes its parameters, is one instruction: `call result, callee, arguments`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instruction {
    /// `%p` or `!%p`.
    pub guard: Option<String>,
    pub opcode: String,
    pub operands: Vec<String>,
    /// The types of a call's result and arguments. A result that is not there has none.
    types: Vec<String>,
    /// Its `.loc` directive.
    pub location: Option<Rc<str>>,
}

/// Statements from a format string of PTX that this crate has written.
macro_rules! ptx {
    ($($text:tt)*) => { $crate::ir::parse(&format!($($text)*))? };
}
pub(crate) use ptx;

impl Statement {
    pub fn instruction(&self) -> Option<&Instruction> {
        if let Self::Instruction(instruction) = self { Some(instruction) } else { None }
    }

    /// The type and name of the register that it declares.
    pub fn declared(&self) -> Option<(&str, &str)> {
        let Self::Directive(text) = self else { return None };
        let (kind, name) = text.strip_prefix(".reg")?.strip_suffix(';')?.trim().rsplit_once(' ')?;
        Some((kind.rsplit('.').next()?, name))
    }

    pub fn is_directive(&self) -> bool {
        matches!(self, Self::Directive(_))
    }

    pub fn rename_registers(&mut self, new_name: impl Fn(&str) -> Option<String>) {
        let rename = |text: &mut String| {
            let start = |name: &str| name.as_ptr().addr() - text.as_ptr().addr();
            let found =
                registers(text).filter_map(|name| Some((start(name)..start(name) + name.len(), new_name(name)?)));
            Vec::from_iter(found).into_iter().rev().for_each(|(range, name)| text.replace_range(range, &name));
        };
        match self {
            Self::Directive(text) => rename(text),
            Self::Instruction(it) => it.guard.iter_mut().chain(&mut it.operands).for_each(rename),
            _ => {}
        }
    }
}

impl Instruction {
    pub fn jump(label: &str) -> Self {
        Self { opcode: "bra".into(), operands: vec![label.into()], ..Self::default() }
    }

    pub fn ends_block(&self) -> bool {
        self.guard.is_none() && matches!(self.name(), "bra" | "ret" | "exit")
    }

    /// Whether its results are all that it is run for.
    pub fn only_computes(&self) -> bool {
        self.results() == 1 && !matches!(self.name(), "atom" | "call" | "shfl") && !self.has("cc")
    }

    pub fn name(&self) -> &str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.opcode.split('.').skip(1).any(|it| it == modifier)
    }

    /// Its last type, such as `f64`.
    pub fn kind(&self) -> &str {
        self.opcode.rsplit('.').next().unwrap_or_default()
    }

    pub fn operand(&self, index: usize) -> &str {
        self.operands.get(index).map_or("", String::as_str)
    }

    pub fn callee(&self) -> Option<&str> {
        (self.opcode == "call").then(|| self.operand(1))
    }

    /// How many of its operands it writes.
    pub fn results(&self) -> usize {
        usize::from(!matches!(self.name(), "st" | "bra" | "red" | "bar")).min(self.operands.len())
    }

    pub fn written(&self) -> impl Iterator<Item = &str> {
        self.operands[..self.results()].iter().flat_map(|operand| registers(operand))
    }

    pub fn read(&self) -> impl Iterator<Item = &str> {
        self.guard.iter().chain(&self.operands[self.results()..]).flat_map(|operand| registers(operand))
    }

    /// The base and offset of its operand in brackets.
    pub fn address(&self) -> Option<(&str, i64)> {
        let inside = self.operands.iter().find_map(|operand| operand.strip_prefix('[')?.strip_suffix(']'))?;
        inside.split_once('+').map_or(Some((inside, 0)), |(base, offset)| Some((base, offset.parse().ok()?)))
    }

    /// The operands that stand where an instruction like `sub.u64 %frame,?,?` has question marks.
    pub fn capture(&self, pattern: &str) -> Option<Vec<&str>> {
        let (opcode, operands) = pattern.split_once(' ')?;
        let pairs = || operands.split(',').zip(&self.operands);
        let is_alike =
            self.guard.is_none() && self.opcode == opcode && operands.split(',').count() == self.operands.len();
        (is_alike && pairs().all(|(wanted, found)| wanted == "?" || wanted == found))
            .then(|| pairs().filter(|(wanted, _)| *wanted == "?").map(|(_, found)| &**found).collect())
    }

    pub fn unknown(&self) -> Obstacle {
        Obstacle::Unknown(self.to_string())
    }
}

/// The registers in a text. A vector's element counts as the vector.
pub fn registers(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('%').map(|(at, _)| {
        let len = text[at + 1..].find(|it: char| !(it.is_ascii_alphanumeric() || it == '_' || it == '$'));
        len.map_or(&text[at..], |len| &text[at..=at + len])
    })
}

/// The bits of a type such as `u32`.
pub fn width(kind: &str) -> u32 {
    kind.get(1..).and_then(|bits| bits.parse().ok()).unwrap_or(0)
}

pub fn parse(text: &str) -> Result<Vec<Statement>> {
    let (mut statements, mut blocks, mut rest) = (Vec::new(), Vec::new(), text.trim_start());
    let mut location = None;
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or_default();
        let word = line.find([' ', '\t', ';', ':']).unwrap_or(line.len());
        let len = if rest.starts_with("//") {
            line.len()
        } else if rest.starts_with('{') {
            blocks.push(statements.len());
            statements.push(Statement::Open);
            1
        } else if rest.starts_with('}') {
            let start = blocks.pop().ok_or_else(|| Obstacle::Unknown(line.into()))?;
            let block = statements.split_off(start);
            statements.extend(close(block)?);
            1
        } else if rest.starts_with(".loc ") {
            location = Some(line.into());
            line.len()
        } else if line[word..].starts_with(':') {
            statements.push(Statement::Label(line[..word].into()));
            word + 1
        } else {
            let len = rest.find(';').ok_or_else(|| Obstacle::Unknown(line.into()))?;
            statements.push(match rest.starts_with('.') {
                true => Statement::Directive(rest[..=len].into()),
                false => {
                    Statement::Instruction(Instruction { location: location.clone(), ..instruction(&rest[..len]) })
                }
            });
            len + 1
        };
        rest = rest[len..].trim_start();
    }
    Ok(statements)
}

fn instruction(text: &str) -> Instruction {
    let split = |text: &'_ str| -> (String, String) {
        let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        (first.into(), rest.trim().into())
    };
    let (guard, text) = match text.strip_prefix('@') {
        Some(text) => {
            let (negation, text) = text.trim_start().strip_prefix('!').map_or(("", text), |text| ("!", text));
            let (guard, rest) = split(text.trim_start());
            (Some(format!("{negation}{guard}")), rest)
        }
        None => (None, text.into()),
    };
    let (opcode, rest) = split(&text);
    let mut depth = 0;
    let is_separator = |it| {
        depth += i32::from(matches!(it, '{' | '(')) - i32::from(matches!(it, '}' | ')'));
        it == ',' && depth == 0
    };
    let operands = rest.split(is_separator).map(|operand| operand.split_whitespace().collect::<String>());
    Instruction { guard, opcode, operands: operands.filter(|it| !it.is_empty()).collect(), ..Instruction::default() }
}

/// Ends a block, whose statements start with its brace.
fn close(mut block: Vec<Statement>) -> Result<Vec<Statement>> {
    let instructions = || block.iter().filter_map(Statement::instruction);
    let Some(written) = instructions().find(|it| it.name() == "call" && it.types.is_empty()) else {
        block.push(Statement::Close);
        return Ok(block);
    };
    let has_result = written.operand(0).starts_with('(');
    let callee = written.operand(has_result.into());
    if callee.starts_with('%') {
        return Err(Obstacle::IndirectCall);
    }
    let (operands, types) = (vec!["_".into(), callee.into()], vec![String::new()]);
    let mut call = Instruction { opcode: "call".into(), operands, types, ..written.clone() };
    let (mut parameters, mut after) = (Vec::new(), Vec::new());
    let declared = |name: &str| {
        let declarations =
            block.iter().filter_map(|it| if let Statement::Directive(text) = it { Some(text) } else { None });
        let mut kinds =
            declarations.filter_map(|text| text.strip_prefix(".param .")?.strip_suffix(';')?.split_once(' '));
        kinds.find(|&(_, declared)| declared == name).map(|(kind, _)| kind.to_owned()).ok_or_else(|| written.unknown())
    };
    if has_result {
        call.types[0] = declared(written.operand(0).trim_matches(['(', ')']))?;
    }
    for it in instructions().filter(|&it| it != written) {
        match (it.name(), it.address()) {
            ("st", Some((name, 0))) if it.opcode == format!("st.param.{}", declared(name)?) && it.guard.is_none() => {
                parameters.push(name);
                call.operands.push(it.operand(1).into());
                call.types.push(it.kind().into());
            }
            ("ld", Some((_, 0))) if it.opcode == format!("ld.param.{}", call.types[0]) && it.guard == call.guard => {
                call.operands[0] = it.operand(0).into();
            }
            ("trap" | "exit", _) => after.push(Statement::Instruction(it.clone())),
            // GCC has one lane call these, and hands the result round.
            _ if call.guard.is_some() => return Err(Obstacle::runtime(callee)),
            _ => return Err(it.unknown()),
        }
    }
    if written.operand(usize::from(has_result) + 1).trim_matches(['(', ')']) != parameters.join(",") {
        return Err(written.unknown());
    }
    after.insert(0, Statement::Instruction(call));
    Ok(after)
}

impl Display for Statement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Open => write!(out, "{{"),
            Self::Close => write!(out, "}}"),
            Self::Label(name) => write!(out, "{name}:"),
            Self::Directive(text) => write!(out, "{text}"),
            Self::Instruction(instruction) => write!(out, "{instruction}"),
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let guard = self.guard.as_ref().map_or(String::new(), |guard| format!("@{guard} "));
        let Some((returned, arguments)) = self.types.split_first() else {
            return write!(out, "{guard}{};", format!("{} {}", self.opcode, self.operands.join(",")).trim_end());
        };
        writeln!(out, "{{")?;
        let mut operands = vec![self.operand(1).to_owned()];
        if !returned.is_empty() {
            writeln!(out, ".param .{returned} %value_in;")?;
            operands.insert(0, "(%value_in)".into());
        }
        let names: Vec<_> = (1..=arguments.len()).map(|number| format!("%out_arg{number}")).collect();
        for ((kind, name), value) in arguments.iter().zip(&names).zip(&self.operands[2..]) {
            writeln!(out, ".param .{kind} {name};\nst.param.{kind} [{name}],{value};")?;
        }
        operands.extend((!names.is_empty()).then(|| format!("({})", names.join(","))));
        writeln!(out, "{guard}call {};", operands.join(","))?;
        if self.operand(0) != "_" {
            writeln!(out, "{guard}ld.param.{returned} {},[%value_in];", self.operand(0))?;
        }
        write!(out, "}}")
    }
}

pub fn print(statements: &[Statement]) -> String {
    let (mut text, mut current) = (String::new(), None);
    for statement in statements {
        let location = statement.instruction().and_then(|it| it.location.as_ref());
        if let Some(location) = location.filter(|&it| current.replace(it) != Some(it)) {
            _ = writeln!(text, "{location}");
        }
        _ = writeln!(text, "{statement}");
    }
    text
}
