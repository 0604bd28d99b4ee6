//! Code that one lane can run by itself: what it may contain, and the copies of the functions that it calls.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::atomics;
use crate::flow::{Edits, Flow};
use crate::image::{Code, Image};
use crate::ir::{self, Instruction, Statement, ptx};
use crate::obstacle::{Obstacle, Result};

/// A card keeps this much memory for every thread that it can hold, which may be a quarter of a million.
pub const MOST_STACK_BYTES: u64 = 4096;

/// Instructions whose effect does not depend on other lanes.
const ALLOWED: &[&str] = &[
    "abs", "add", "addc", "and", "atom", "bfe", "bfi", "bfind", "bra", "brev", "call", "clz", "cnot", "copysign",
    "cos", "cvt", "cvta", "div", "ex2", "fma", "ld", "lg2", "mad", "madc", "max", "min", "mov", "mul", "neg", "not",
    "or", "popc", "prmt", "rcp", "rem", "ret", "rsqrt", "selp", "set", "setp", "shf", "shl", "shr", "sin", "slct",
    "sqrt", "st", "sub", "subc", "tanh", "testp", "trap", "vadd", "vsub", "xor",
];

/// GCC's code that takes a frame from the warp's soft stack.
const SOFT_STACK: [&str; 6] = [
    "mov.u32 %fstmp0,%tid.y",
    "mul.wide.u32 %fstmp1,%fstmp0,8",
    "mov.u64 %fstmp2,__nvptx_stacks",
    "add.u64 %sspslot,%fstmp2,%fstmp1",
    "ld.shared.u64 %sspprev,[%sspslot]",
    "st.shared.u64 [%sspslot],%stack",
];

/// GCC's code that finds the lane which acts for its warp.
const UNIFORM_SIMT: [&str; 9] = [
    "mov.u32 %ustmp0,%tid.y",
    "mul.wide.u32 %ustmp1,%ustmp0,4",
    "mov.u64 ?,__nvptx_uni",
    "add.u64 ?,?,%ustmp1",
    "ld.shared.u32 ?,?",
    "setp.eq.u32 ?,?,0",
    "mov.u32 %ustmp0,%laneid",
    "and.b32 ?,?,%ustmp0",
    "setp.eq.u32 ?,?,%ustmp0",
];

/// A function whose frame is in the lane's own memory, and in which every lane acts for itself.
pub struct Lane {
    pub statements: Vec<Statement>,
    pub frame_bytes: u64,
}

impl Lane {
    pub fn of(code: Code) -> Result<Self> {
        if code.body.contains("%simtstack_ar") {
            return Err(Obstacle::Simd);
        }
        let (mut statements, mut frame_bytes) = (ir::parse(code.body)?, 0);
        if let Some(block) = block_with(&statements, "__nvptx_stacks") {
            let (bytes, frame) = own_frame(&statements[block.clone()])?;
            statements.splice(block, frame);
            statements
                .retain(|it| it.instruction().and_then(|it| it.capture("st.shared.u64 [%sspslot],%sspprev")).is_none());
            frame_bytes = bytes;
        }
        if let Some(block) = block_with(&statements, "__nvptx_uni") {
            let prologue: Vec<_> = statements.drain(block).collect();
            act_alone(&prologue, &mut statements)?;
        }
        prove(code.header, &statements)?;
        Ok(Self { statements: flatten(statements)?, frame_bytes })
    }
}

/// The block, braces included, in which a symbol is first named.
fn block_with(statements: &[Statement], symbol: &str) -> Option<std::ops::Range<usize>> {
    let inside = statements.iter().position(|it| it.instruction().is_some_and(|it| it.operand(1) == symbol))?;
    let start = statements[..inside].iter().rposition(|it| *it == Statement::Open)?;
    Some(start..inside + statements[inside..].iter().position(|it| *it == Statement::Close)? + 1)
}

fn own_frame(prologue: &[Statement]) -> Result<(u64, Vec<Statement>)> {
    let (mut variables, mut arguments, mut alignment) = (0u64, 0u64, 16u64);
    for it in prologue.iter().filter_map(Statement::instruction) {
        let number = |pattern| it.capture(pattern)?[0].trim_start_matches('-').parse::<u32>().ok().map(u64::from);
        if let Some(bytes) = number("sub.u64 %frame,%sspprev,?") {
            variables = bytes;
        } else if let Some(bytes) = number("sub.u64 %stack,%frame,?") {
            arguments = bytes;
        } else if let Some(bytes) = number("and.b64 %frame,%frame,?") {
            alignment = alignment.max(bytes);
        } else if !SOFT_STACK.iter().any(|pattern| it.capture(pattern).is_some()) {
            return Err(it.unknown());
        }
    }
    let arguments = arguments.next_multiple_of(alignment);
    let bytes = (arguments + variables).max(1);
    let frame = ptx!(
        ".local .align {alignment} .b8 %frame_ar[{bytes}];
        cvta.local.u64 %stack,%frame_ar; add.u64 %frame,%stack,{arguments};"
    );
    Ok((bytes, frame))
}

/// Outside `simd`, GCC has lane 0 run each atomic and hand its result round. Now each lane is that lane.
fn act_alone(prologue: &[Statement], statements: &mut Vec<Statement>) -> Result<()> {
    let (mut is_outside_simd, mut is_acting) = (None, None);
    for it in prologue.iter().filter_map(Statement::instruction) {
        match UNIFORM_SIMT.iter().position(|pattern| it.capture(pattern).is_some()) {
            Some(5) => is_outside_simd = Some(it.operand(0)),
            Some(8) => is_acting = Some(it.operand(0)),
            Some(_) => {}
            None => return Err(it.unknown()),
        }
    }
    statements.retain_mut(|statement| {
        let Statement::Instruction(it) = statement else { return true };
        it.guard.take_if(|guard| Some(&**guard) == is_acting);
        let hands_round = matches!(it.name(), "shfl" | "mov" | "bar" | "cvt" | "selp" | "setp");
        !(hands_round && it.guard.is_some() && it.guard.as_deref() == is_outside_simd)
    });
    let flow = Flow::of(statements);
    let set_there = prologue.iter().filter_map(Statement::instruction).flat_map(Instruction::written);
    set_there.flat_map(|register| flow.readers(register)).next().map_or(Ok(()), |(_, it)| Err(it.unknown()))
}

fn prove(header: &str, statements: &[Statement]) -> Result<()> {
    // A register that is not declared is one like `%laneid`.
    let mut declared: HashSet<&str> = ir::registers(header).chain(["%frame_ar"]).collect();
    declared.extend(statements.iter().filter_map(|it| Some(it.declared()?.1)));
    let flow = Flow::of(statements);
    if flow.writers("%stack").len() > 1 || !flow.readers("%sspslot").is_empty() {
        return Err(Obstacle::VariableFrame);
    }
    // A loop that only looks at one place again and again waits for another iteration, which may be this warp's.
    let waits = |(index, load): crate::flow::Site| {
        let base = load.address().map(|(base, _)| base);
        let only_looks = |it: &Instruction| matches!(it.name(), "ld" | "mov" | "cvt" | "and" | "setp" | "bra");
        flow.is_in_cycle(index, |it| !only_looks(it) || it.written().any(|register| Some(register) == base))
    };
    if flow.sites().filter(|(_, it)| it.name() == "ld").any(waits) {
        return Err(Obstacle::Synchronization);
    }
    let mut has_trapped = false;
    for statement in statements {
        match statement {
            Statement::Instruction(it) => {
                match it.name() {
                    "membar" | "fence" => return Err(Obstacle::Synchronization),
                    _ if it.has("shared") => return Err(Obstacle::TeamShared),
                    "exit" if has_trapped => {}
                    name if !ALLOWED.contains(&name) || it.has("volatile") => return Err(it.unknown()),
                    _ if !it.read().all(|register| declared.contains(register)) => return Err(it.unknown()),
                    _ => {}
                }
                has_trapped = it.name() == "trap";
            }
            Statement::Directive(text) if ![".reg", ".local"].iter().any(|it| text.starts_with(it)) => {
                return Err(Obstacle::Unknown(text.clone()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Gives each register one name and one value: those of inner blocks get new names, and vectors are taken apart.
fn flatten(statements: Vec<Statement>) -> Result<Vec<Statement>> {
    let (mut flat, mut scopes, mut vectors) = (Vec::new(), Vec::<HashMap<String, String>>::new(), HashSet::new());
    for (index, mut statement) in statements.into_iter().enumerate() {
        if let (Some(scope), Some((_, name))) = (scopes.last_mut(), statement.declared()) {
            scope.insert(name.into(), format!("{name}_in{index}"));
        }
        statement.rename_registers(|name| scopes.iter().rev().find_map(|scope| scope.get(name).cloned()));
        match &mut statement {
            Statement::Open => scopes.push(HashMap::new()),
            Statement::Close => drop(scopes.pop()),
            Statement::Label(name) if !scopes.is_empty() => return Err(Obstacle::Unknown(name.clone())),
            Statement::Directive(text) if text.contains([',', '<']) || text.contains(".v4") => {
                return Err(Obstacle::Unknown(text.clone()));
            }
            Statement::Directive(text) if text.contains(".v2") => {
                let (kind, name) = statement.declared().unwrap_or_default();
                flat.extend(ptx!(".reg .{kind} {name}_x; .reg .{kind} {name}_y;"));
                vectors.insert(name.to_owned());
            }
            Statement::Instruction(it) => {
                for operand in &mut it.operands {
                    match operand.split_once('.') {
                        Some((name, element)) if vectors.contains(name) => *operand = format!("{name}_{element}"),
                        _ if vectors.contains(operand) => *operand = format!("{{{operand}_x,{operand}_y}}"),
                        _ if operand.contains('%') && operand.contains('.') => {
                            return Err(Obstacle::Unknown(operand.clone()));
                        }
                        _ => {}
                    }
                }
                flat.extend(element_moves(it).into_iter().map(Statement::Instruction));
            }
            _ => flat.push(statement),
        }
    }
    Ok(flat)
}

/// A move of a vector, as one for each element. Any other instruction is left whole.
fn element_moves(it: &Instruction) -> Vec<Instruction> {
    if it.name() != "mov" || !it.has("v2") || it.written().any(|name| it.read().any(|read| read == name)) {
        return vec![it.clone()];
    }
    let [to, from] = [0, 1].map(|index| it.operand(index).trim_matches(['{', '}']).split(','));
    let element = |(to, from): (&str, &str)| {
        let mut element = it.clone();
        (element.opcode, element.operands) = (format!("mov.{}", it.kind()), vec![to.into(), from.into()]);
        element
    };
    to.zip(from).map(element).collect()
}

/// The copy of a function for filled kernels.
struct Copy {
    text: String,
    callees: Vec<Key>,
    /// With the deepest of its callees.
    stack_bytes: u64,
}

/// A function's unit and name.
pub type Key = (usize, String);

/// What is appended to each unit.
pub struct Additions<'a> {
    pub image: &'a Image<'a>,
    /// A function that is still being looked at has the obstacle that it would be, were it called again.
    copies: HashMap<Key, Result<Copy>>,
    /// The unit, and the function that it has a definition or a declaration of.
    written: BTreeSet<(usize, Key)>,
    texts: Vec<String>,
}

impl<'a> Additions<'a> {
    pub fn new(image: &'a Image<'a>) -> Self {
        Self {
            image,
            copies: HashMap::new(),
            written: BTreeSet::new(),
            texts: vec![String::new(); image.versions.len()],
        }
    }

    /// Makes the calls go to copies. Returns those, and the stack that the deepest needs.
    pub fn redirect_calls(&mut self, unit: usize, statements: &mut Vec<Statement>) -> Result<(Vec<Key>, u64)> {
        let (flow, mut edits, mut callees, mut stack_bytes) = (Flow::of(statements), Edits::new(), Vec::new(), 0);
        for (index, call, name) in flow.sites().filter_map(|(index, it)| Some((index, it, it.callee()?))) {
            let code =
                self.image.resolve(unit, name).filter(|_| !name.starts_with("GOMP_") && !name.starts_with("omp_"));
            let code = code.ok_or_else(|| match name {
                _ if name.starts_with("GOMP_atomic") || name.starts_with("GOMP_critical") => Obstacle::Synchronization,
                _ => Obstacle::runtime(name),
            })?;
            let key = (code.unit, name.to_owned());
            if !self.copies.contains_key(&key) {
                self.copies.insert(key.clone(), Err(Obstacle::Recursion(name.into())));
                let copy = self.copy(code).map_err(|obstacle| match obstacle {
                    // What a library does inside is not in the user's source.
                    Obstacle::Runtime(_) if code.unit != unit => Obstacle::runtime(name),
                    _ => obstacle,
                });
                self.copies.insert(key.clone(), copy);
            }
            stack_bytes = stack_bytes.max(self.copies[&key].as_ref().map_err(Obstacle::clone)?.stack_bytes);
            let mut call = call.clone();
            call.operands[1] = copy_name(&key);
            edits.insert(index, vec![Statement::Instruction(call)]);
            callees.push(key);
        }
        *statements = flow.apply(edits);
        Ok((callees, stack_bytes))
    }

    fn copy(&mut self, code: Code) -> Result<Copy> {
        let Lane { statements, frame_bytes } = Lane::of(code)?;
        let mut statements = atomics::allow_private_targets(&statements, &HashMap::new())?;
        let (callees, stack_bytes) = self.redirect_calls(code.unit, &mut statements)?;
        let text = format!(".visible {}\n{{\n{}}}\n", copy_header(code), ir::print(&statements));
        Ok(Copy { text, callees, stack_bytes: frame_bytes + stack_bytes })
    }

    /// Appends `text` to a unit, after what it needs.
    pub fn append(&mut self, unit: usize, text: &str, callees: &[Key]) {
        for key in callees {
            let (Some(Ok(copy)), Some(code)) = (self.copies.get(key), self.image.resolve(key.0, &key.1)) else {
                continue;
            };
            if self.written.insert((key.0, key.clone())) {
                let (text, callees) = (copy.text.clone(), copy.callees.clone());
                self.append(key.0, &text, &callees);
            }
            if self.written.insert((unit, key.clone())) {
                self.texts[unit] += &format!(".extern {};\n", copy_header(code));
            }
        }
        self.texts[unit] += text;
    }

    pub fn into_texts(self) -> Vec<String> {
        self.texts
    }
}

/// Private functions of two units may have one name.
fn copy_name((unit, name): &Key) -> String {
    format!("{name}$lane{unit}")
}

fn copy_header(code: Code) -> String {
    let at = code.name.as_ptr().addr() - code.header.as_ptr().addr();
    [&code.header[..at], &copy_name(&(code.unit, code.name.into())), &code.header[at + code.name.len()..]].concat()
}
