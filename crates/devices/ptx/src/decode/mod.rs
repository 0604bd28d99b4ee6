//! Turns a function's body into `Code`.

mod control;
mod data;
mod joins;
mod modifiers;
mod operand;
mod scope;
mod temporaries;
mod traces;

use self::operand::Argument;
use self::scope::{Binding, BlockId, Scopes};
use crate::arithmetic::{self, Operation};
use crate::code::{Code, Counter, FIRST_PARAMETER, Kind, LOCAL_BASE, NO_JOIN, Op, Operand, Origin, RESULT, Reg, SINK};
use crate::limits::{LOCAL_MEMORY, REGISTERS_PER_FUNCTION};
use crate::races::Role;
use crate::syntax::{self, Function, Lexer, Parsed, Position, PtxError, Space, Token, Type, Unit, Variable};

pub use joins::find_joins;
pub use modifiers::Modifiers;
pub use temporaries::find_temporaries;

const MAX_NESTING: usize = 256;

/// Gives a symbol's address and, for a variable, its space.
pub type Resolve<'a> = &'a mut dyn FnMut(&str) -> Option<(u64, Option<Space>)>;

/// What code gets besides the program's own operations.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    /// `Count` operations.
    pub counts: bool,
    /// `Trace` operations, as this role needs them.
    pub role: Option<Role>,
}

struct Decoder<'a> {
    lexer: Lexer<'a>,
    function: &'a str,
    resolve: Resolve<'a>,
    scopes: Scopes<'a>,
    code: Code,
    origin: Origin,
    /// Each branch, with the label that it names and where.
    branches: Vec<(usize, &'a str, BlockId)>,
    /// The register called `%stack`.
    soft_stack_pointer: Option<Reg>,
    role: Option<Role>,
    /// The function or variable that the present instruction names.
    last_symbol: Option<&'a str>,
    /// The register that says how far down the soft stack has been filled.
    filled_stack: Option<Reg>,
    counts: bool,
    /// The operation that will count the next instruction, if that is of the same line.
    open_counter: Option<usize>,
}

/// An instruction as written, after its guard.
struct Instruction<'a, 'b> {
    opcode: &'a str,
    name: &'a str,
    modifiers: Modifiers<'a>,
    arguments: &'b [Argument<'a>],
}

/// The code's branches have no joins yet: see [`find_joins`].
pub fn decode<'a>(
    unit: &'a Unit,
    name: &'a str,
    function: &'a Function,
    body: Position,
    resolve: Resolve<'a>,
    Extras { counts, role }: Extras,
) -> Parsed<Code> {
    let parameters = function.parameters.len() as u32;
    let mut decoder = Decoder {
        lexer: Lexer::new(&unit.text, body),
        function: name,
        resolve,
        scopes: Scopes::new(),
        code: Code { registers: FIRST_PARAMETER, parameters, local_align: 8, ..Code::default() },
        origin: Origin::default(),
        branches: Vec::new(),
        soft_stack_pointer: None,
        role,
        last_symbol: None,
        filled_stack: None,
        counts,
        open_counter: None,
    };
    if let Some(result) = &function.result {
        decoder.scopes.bind(result, Binding::One(Argument::Parameter(RESULT)));
    }
    for (name, _) in &function.parameters {
        let reg = decoder.temporary()?;
        decoder.scopes.bind(name, Binding::One(Argument::Parameter(reg)));
    }
    decoder.body()?;
    decoder.emit(Kind::Return, SINK, 0, &[]);
    decoder.resolve_branches()?;
    Ok(decoder.code)
}

impl<'a> Decoder<'a> {
    fn error(&self, message: impl Into<String>) -> PtxError {
        PtxError { line: self.origin.ptx_line, message: message.into() }
    }

    fn unknown(&self, instruction: &Instruction) -> PtxError {
        self.error(format!("unknown or unsupported instruction `{:.80}`", instruction.opcode))
    }

    fn miscounted(&self, instruction: &Instruction) -> PtxError {
        self.error(format!("`{:.80}` has the wrong number of operands", instruction.opcode))
    }

    fn arguments<'b, const N: usize>(&self, instruction: &Instruction<'a, 'b>) -> Parsed<&'b [Argument<'a>; N]> {
        instruction.arguments.try_into().map_err(|_| self.miscounted(instruction))
    }

    fn allocate(&mut self, count: u64) -> Parsed<Reg> {
        let first = self.code.registers;
        if count > (REGISTERS_PER_FUNCTION - first).into() {
            return Err(self.error(format!("a function has at most {REGISTERS_PER_FUNCTION} registers")));
        }
        self.code.registers += count as u32;
        Ok(first)
    }

    fn temporary(&mut self) -> Parsed<Reg> {
        self.allocate(1)
    }

    fn emit(&mut self, kind: Kind, destination: Reg, detail: u32, sources: &[Operand]) {
        let sources = std::array::from_fn(|index| sources.get(index).copied().unwrap_or_default());
        self.code.ops.push(Op { kind, destination, is_temporary: false, detail, sources });
        self.code.origins.push(self.origin);
    }

    fn compute(&mut self, operation: Operation, destination: Reg, sources: &[Operand]) {
        self.emit(Kind::Compute(operation), destination, operation.detail, sources);
    }

    /// Computes into a new register.
    fn computed(&mut self, operation: Operation, sources: &[Operand]) -> Parsed<Operand> {
        let value = self.temporary()?;
        self.compute(operation, value, sources);
        Ok(Operand::of(value))
    }

    fn body(&mut self) -> Parsed {
        let (mut depth, mut arguments) = (0, Vec::new());
        loop {
            self.origin.ptx_line = self.lexer.position().line;
            if self.role.is_some() {
                self.trace_comment();
            }
            match self.lexer.advance() {
                Token::Mark(b'{') if depth < MAX_NESTING => {
                    depth += 1;
                    self.scopes.open();
                }
                Token::Mark(b'}') if depth <= 1 => return Ok(()),
                Token::Mark(b'}') => {
                    depth -= 1;
                    self.scopes.close();
                }
                Token::Mark(b';') => {}
                Token::Directive(name) => self.directive(name)?,
                Token::Word(label) if self.lexer.take_mark(b':') => {
                    (self.open_counter, self.origin.is_inherited) = (None, true);
                    if !self.scopes.add_label(label, self.code.ops.len() as u32) {
                        return Err(self.error(format!("the label `{label:.80}` is defined twice")));
                    }
                }
                Token::Word(opcode) => self.instruction(opcode, None, &mut arguments)?,
                Token::Mark(b'@') => {
                    let when = !self.lexer.take_mark(b'!');
                    let guard = (self.register()?, when);
                    let opcode = self.lexer.word()?;
                    self.instruction(opcode, Some(guard), &mut arguments)?;
                }
                other => return Err(self.error(format!("expected a statement, found {other}"))),
            }
        }
    }

    fn directive(&mut self, directive: &str) -> Parsed {
        match (directive, Space::named(directive)) {
            ("reg" | "param", _) => self.registers(directive == "param")?,
            ("loc", _) => {
                (self.origin.file, self.origin.line) = (self.lexer.integer()? as u32, self.lexer.integer()? as u32);
                self.lexer.integer()?;
                self.origin.is_inherited = false;
            }
            ("file", _) => _ = syntax::file_directive(&mut self.lexer)?,
            ("callprototype" | "pragma", _) => self.lexer.skip_statement()?,
            (_, Some(Space::Local)) => self.local_variable()?,
            (_, Some(space)) => {
                let (name, _) = Variable::parse(&mut self.lexer, space)?;
                let address = self.symbol(&syntax::local_name(self.function, name));
                self.scopes.bind(name, Binding::One(address.unwrap_or(Argument::Unknown(name))));
            }
            _ => return Err(self.error(format!("unknown or unsupported directive {}", Token::Directive(directive)))),
        }
        Ok(())
    }

    fn local_variable(&mut self) -> Parsed {
        let (name, variable) = Variable::parse(&mut self.lexer, Space::Local)?;
        let offset = self.code.local_size.next_multiple_of(variable.align);
        let Some(end) = variable.size.map(|size| offset + size).filter(|&end| end <= LOCAL_MEMORY) else {
            return Err(self.error(format!("a thread has at most {LOCAL_MEMORY} bytes of local memory")));
        };
        (self.code.local_size, self.code.local_align) = (end, self.code.local_align.max(variable.align));
        self.scopes
            .bind(name, Binding::One(Argument::Address(Operand::of(LOCAL_BASE).plus(offset), Some(Space::Local))));
        Ok(())
    }

    fn registers(&mut self, is_parameter: bool) -> Parsed {
        let width = self.lexer.take_directive(vector_width);
        self.lexer.take_directive(Type::named).ok_or_else(|| self.lexer.unexpected("a type"))?;
        loop {
            let name = self.lexer.word()?;
            let binding = match width {
                Some(width) => {
                    let first = self.allocate(width as u64)?;
                    Binding::One(Argument::List((first..).take(width).map(Argument::Register).collect()))
                }
                None if self.lexer.take_mark(b'<') => {
                    let count = self.lexer.integer()?;
                    self.lexer.mark(b'>')?;
                    Binding::Numbered { first: self.allocate(count)?, count: count as u32, is_parameter }
                }
                None if is_parameter => Binding::One(Argument::Parameter(self.temporary()?)),
                None => Binding::One(Argument::Register(self.temporary()?)),
            };
            if let ("%stack", &Binding::One(Argument::Register(reg))) = (name, &binding) {
                self.soft_stack_pointer = Some(reg);
            }
            self.scopes.bind(name, binding);
            if !self.lexer.take_mark(b',') {
                return self.lexer.mark(b';');
            }
        }
    }

    /// `guard` is the predicate, and the value that it must have.
    fn instruction(
        &mut self,
        opcode: &'a str,
        guard: Option<(Reg, bool)>,
        arguments: &mut Vec<Argument<'a>>,
    ) -> Parsed {
        let (name, modifiers) = Modifiers::split(opcode);
        self.count_instruction(name);
        let start = self.code.ops.len();
        if let Some((predicate, when)) = guard {
            let when = when == (name == "bra");
            self.emit(Kind::Branch { when, target: 0 }, SINK, NO_JOIN, &[Operand::of(predicate)]);
        }
        arguments.clear();
        self.last_symbol = None;
        while !self.lexer.take_mark(b';') {
            if !arguments.is_empty() {
                self.lexer.mark(b',')?;
            }
            arguments.push(if name == "bra" { Argument::Unknown(self.lexer.word()?) } else { self.argument()? });
        }
        let mut instruction = Instruction { opcode, name, modifiers, arguments };
        if let ("bra", &[Argument::Unknown(label)]) = (name, instruction.arguments) {
            instruction.modifiers.take("uni");
            if guard.is_none() {
                self.emit(Kind::Jump { target: 0 }, SINK, 0, &[]);
            }
            self.branches.push((start, label, self.scopes.current()));
        } else {
            self.lower(&mut instruction)?;
            self.check_soft_stack(&instruction)?;
            if guard.is_some() {
                self.aim(start, self.code.ops.len() as u32);
            }
        }
        if instruction.modifiers.all_taken() { Ok(()) } else { Err(self.unknown(&instruction)) }
    }

    fn count_instruction(&mut self, name: &str) {
        if !self.counts {
            return;
        }
        let line = |origin: Origin| (origin.file, origin.line);
        let open = self.open_counter.filter(|&open| line(self.code.origins[open]) == line(self.origin));
        let counter = open.unwrap_or_else(|| {
            self.emit(Kind::Count(Counter::Instructions), SINK, 0, &[]);
            self.code.ops.len() - 1
        });
        self.code.ops[counter].detail += 1;
        // After these, other lanes may be active.
        let ends_run = matches!(name, "bra" | "call" | "ret" | "exit" | "trap" | "bar" | "barrier" | "shfl" | "vote");
        self.open_counter = (!ends_run).then_some(counter);
    }

    fn count_request(&mut self, address: Operand, size: usize) {
        if self.counts {
            self.emit(Kind::Count(Counter::Request), SINK, size as u32, &[address]);
        }
    }

    fn lower(&mut self, instruction: &mut Instruction<'a, '_>) -> Parsed {
        match instruction.name {
            "mov" => self.mov(instruction),
            "ld" | "ldu" => self.load(instruction),
            "st" => self.store(instruction),
            "atom" | "red" => self.atomic(instruction),
            "cvta" => self.convert_address(instruction),
            "isspacep" => self.test_space(instruction),
            "set" | "setp" => self.compare(instruction),
            "call" => self.call(instruction),
            "bar" | "barrier" => self.barrier(instruction),
            "shfl" => self.shuffle(instruction),
            "vote" => self.vote(instruction),
            "alloca" | "stacksave" | "stackrestore" => self.stack(instruction),
            "ret" | "exit" | "trap" | "membar" | "fence" | "nanosleep" | "activemask" => self.simple(instruction),
            _ => self.arithmetic(instruction),
        }
    }

    fn aim(&mut self, branch: usize, destination: u32) {
        if let Kind::Branch { target, .. } | Kind::Jump { target } = &mut self.code.ops[branch].kind {
            *target = destination;
        }
    }

    fn resolve_branches(&mut self) -> Parsed {
        for (branch, label, block) in std::mem::take(&mut self.branches) {
            self.origin = self.code.origins[branch];
            let target =
                self.scopes.label(block, label).ok_or_else(|| self.error(format!("`{label:.80}` is not a label")))?;
            self.aim(branch, target);
        }
        Ok(())
    }
}

/// For an instruction that the decoder adds itself.
fn operation(opcode: &str) -> Operation {
    let (name, mut modifiers) = Modifiers::split(opcode);
    arithmetic::select(name, &mut modifiers).expect("ptx has this instruction")
}

fn vector_width(name: &str) -> Option<usize> {
    match name {
        "v2" => Some(2),
        "v4" => Some(4),
        _ => None,
    }
}
