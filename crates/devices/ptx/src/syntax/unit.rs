//! Reads the symbols of one translation unit. Function bodies are only located: `decode` reads them.

use rustc_hash::FxHashMap;

use super::{Lexer, Parsed, Position, PtxError, Space, Token, Type};
use crate::limits::{COMPUTE_CAPABILITY, DEVICE_MEMORY};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Linkage {
    Private,
    Extern,
    Weak,
    Visible,
}

#[derive(Debug)]
pub struct Function {
    pub is_kernel: bool,
    pub result: Option<String>,
    pub parameters: Vec<(String, Type)>,
    /// At its opening brace; `None` for a declaration.
    pub body: Option<Position>,
}

/// A place in a variable's initial value that holds a symbol's address.
#[derive(Debug)]
pub struct Relocation {
    pub offset: usize,
    pub symbol: String,
    pub addend: u64,
    /// The address is wanted as a generic one, not as one in the symbol's own space.
    pub generic: bool,
}

#[derive(Debug)]
pub struct Variable {
    pub space: Space,
    pub align: u64,
    /// `None` for an array of open size.
    pub size: Option<u64>,
    /// The rest is zero.
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

#[derive(Debug)]
pub enum Definition {
    Function(Function),
    Variable(Variable),
}

#[derive(Debug)]
pub struct Symbol {
    pub name: String,
    pub linkage: Linkage,
    pub line: u32,
    pub definition: Definition,
    /// The symbol of this unit that it stands for.
    pub alias: Option<usize>,
}

impl Symbol {
    pub fn is_defined(&self) -> bool {
        match &self.definition {
            Definition::Function(function) => function.body.is_some() || self.alias.is_some(),
            Definition::Variable(_) => self.linkage != Linkage::Extern,
        }
    }
}

#[derive(Debug, Default)]
pub struct Unit {
    pub text: String,
    pub files: FxHashMap<u64, String>,
    pub symbols: Vec<Symbol>,
    names: FxHashMap<String, usize>,
}

/// The symbol for a variable that a function's body declares.
pub fn local_name(function: &str, variable: &str) -> String {
    format!("{function}::{variable}")
}

impl Unit {
    pub fn parse(text: String) -> Parsed<Unit> {
        let mut unit = Unit::default();
        let mut lexer = Lexer::new(&text, Position::START);
        if lexer.peek() != Token::Directive("version") {
            return Err(lexer.unexpected("`.version`"));
        }
        while lexer.peek() != Token::End {
            unit.statement(&mut lexer)?;
        }
        Ok(Unit { text, ..unit })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied()
    }

    fn statement(&mut self, lexer: &mut Lexer) -> Parsed {
        let linkage = lexer.take_directive(|name| match name {
            "extern" => Some(Linkage::Extern),
            "weak" | "common" => Some(Linkage::Weak),
            "visible" => Some(Linkage::Visible),
            _ => None,
        });
        let linkage = linkage.unwrap_or(Linkage::Private);
        let Token::Directive(directive) = lexer.peek() else { return Err(lexer.unexpected("a directive")) };
        let line = lexer.position().line;
        lexer.advance();
        match directive {
            "version" if matches!(lexer.peek(), Token::Number(_)) => _ = lexer.advance(),
            "target" => target_directive(lexer)?,
            "address_size" if lexer.integer()? == 64 => {}
            "file" => self.files.extend([file_directive(lexer)?]),
            "pragma" => lexer.skip_statement()?,
            "alias" => self.alias(lexer)?,
            "func" | "entry" => self.function(lexer, linkage, directive == "entry")?,
            _ => {
                let message = || format!("unknown or unsupported directive {}", Token::Directive(directive));
                let space = Space::named(directive).filter(|&space| space != Space::Local);
                let (name, variable) =
                    Variable::parse(lexer, space.ok_or_else(|| PtxError { line, message: message() })?)?;
                self.declare(lexer, name.to_owned(), linkage, Definition::Variable(variable))?;
            }
        }
        Ok(())
    }

    fn declare(&mut self, lexer: &Lexer, name: String, linkage: Linkage, definition: Definition) -> Parsed {
        let symbol = Symbol { name, linkage, line: lexer.position().line, definition, alias: None };
        if matches!(symbol.definition, Definition::Variable(Variable { size: None, .. })) && symbol.is_defined() {
            return Err(lexer.error(format!("`{}` has no size", symbol.name)));
        }
        match self.find(&symbol.name).map(|index| &mut self.symbols[index]) {
            None => {
                self.names.insert(symbol.name.clone(), self.symbols.len());
                self.symbols.push(symbol);
            }
            Some(_) if !symbol.is_defined() => {}
            Some(earlier) if earlier.is_defined() => {
                return Err(lexer.error(format!("`{}` is defined twice", symbol.name)));
            }
            Some(earlier) => *earlier = symbol,
        }
        Ok(())
    }

    fn alias(&mut self, lexer: &mut Lexer) -> Parsed {
        let mut function = |end| {
            let name = lexer.word()?;
            let index =
                self.find(name).filter(|&index| matches!(self.symbols[index].definition, Definition::Function(_)));
            let index = index.ok_or_else(|| lexer.error(format!("`{name}` is not a declared function")))?;
            lexer.mark(end).map(|()| index)
        };
        let (alias, target) = (function(b',')?, function(b';')?);
        self.symbols[alias].alias = Some(target);
        Ok(())
    }

    fn function(&mut self, lexer: &mut Lexer, linkage: Linkage, is_kernel: bool) -> Parsed {
        let mut results = parameters(lexer)?;
        if results.len() > 1 {
            return Err(lexer.error("a function has at most one result"));
        }
        let name = lexer.word()?;
        let parameters = parameters(lexer)?;
        let is_hint = |name: &str| matches!(name, "noreturn" | "maxnreg" | "minnctapersm" | "maxntid").then_some(());
        while lexer.take_directive(is_hint).is_some() {
            while matches!(lexer.peek(), Token::Number(_) | Token::Mark(b',')) {
                lexer.advance();
            }
        }
        let body = (!lexer.take_mark(b';')).then(|| lexer.position());
        let function = Function { is_kernel, result: results.pop().map(|(name, _)| name), parameters, body };
        self.declare(lexer, name.to_owned(), linkage, Definition::Function(function))?;
        if body.is_some() { self.skip_body(lexer, name) } else { Ok(()) }
    }

    /// Collects what a body declares for the whole unit.
    fn skip_body(&mut self, lexer: &mut Lexer, function: &str) -> Parsed {
        lexer.mark(b'{')?;
        let mut depth = 1;
        while depth > 0 {
            match lexer.advance() {
                Token::Mark(b'{') => depth += 1,
                Token::Mark(b'}') => depth -= 1,
                Token::Directive("file") => self.files.extend([file_directive(lexer)?]),
                Token::Directive(name) => {
                    if let Some(space) = Space::named(name).filter(|&space| space != Space::Local) {
                        let (name, variable) = Variable::parse(lexer, space)?;
                        self.declare(
                            lexer,
                            local_name(function, name),
                            Linkage::Private,
                            Definition::Variable(variable),
                        )?;
                    }
                }
                Token::End => return Err(lexer.error(format!("the text ends inside `{function}`"))),
                _ => {}
            }
        }
        Ok(())
    }
}

fn target_directive(lexer: &mut Lexer) -> Parsed {
    loop {
        let target = lexer.word()?;
        let needed = target.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok());
        if target != "debug" && needed.is_none_or(|needed| needed > COMPUTE_CAPABILITY) {
            return Err(
                lexer.error(format!("the target `{target}` is not supported: the device is sm_{COMPUTE_CAPABILITY}"))
            );
        }
        if !lexer.take_mark(b',') {
            return Ok(());
        }
    }
}

/// What follows `.file`: its number and its name.
pub fn file_directive(lexer: &mut Lexer) -> Parsed<(u64, String)> {
    let number = lexer.integer()?;
    let Token::Text(name) = lexer.peek() else { return Err(lexer.unexpected("a file's name")) };
    lexer.advance();
    while lexer.take_mark(b',') {
        lexer.integer()?;
    }
    Ok((number, name.to_owned()))
}

fn parameters(lexer: &mut Lexer) -> Parsed<Vec<(String, Type)>> {
    if !lexer.take_mark(b'(') {
        return Ok(Vec::new());
    }
    lexer.list(b')', |lexer| {
        let space = lexer.take_directive(|name| matches!(name, "param" | "reg").then_some(()));
        let ty = space
            .and_then(|()| lexer.take_directive(Type::named))
            .ok_or_else(|| lexer.unexpected("a scalar parameter"))?;
        Ok((lexer.word()?.to_owned(), ty))
    })
}

impl Variable {
    /// What follows the directive that names its space.
    pub fn parse<'a>(lexer: &mut Lexer<'a>, space: Space) -> Parsed<(&'a str, Variable)> {
        let align = if lexer.take(Token::Directive("align")) { lexer.integer()? } else { 1 };
        if !align.is_power_of_two() || align > 1 << 20 {
            return Err(lexer.error(format!("{align} is not a usable alignment")));
        }
        let ty = lexer.take_directive(Type::named).ok_or_else(|| lexer.unexpected("a type"))?;
        let name = lexer.word()?;
        let mut size = Some(u64::from(ty.size()));
        while lexer.take_mark(b'[') {
            let count = if lexer.peek() == Token::Mark(b']') { None } else { Some(lexer.integer()?) };
            size = size.zip(count).map(|(size, count)| size.saturating_mul(count));
            lexer.mark(b']')?;
        }
        if size > Some(DEVICE_MEMORY) {
            return Err(lexer.error(format!("`{name}` is larger than the device's memory")));
        }
        let align = align.max(ty.size().into());
        let mut variable = Variable { space, align, size, bytes: Vec::new(), relocations: Vec::new() };
        if lexer.take_mark(b'=') {
            if lexer.take_mark(b'{') {
                lexer.list(b'}', |lexer| variable.element(lexer, ty))?;
            } else {
                variable.element(lexer, ty)?;
            }
            let given = variable.bytes.len() as u64;
            if *variable.size.get_or_insert(given) < given || !matches!(space, Space::Global | Space::Const) {
                return Err(lexer.error(format!("`{name}` cannot hold its initial value")));
            }
        }
        lexer.mark(b';')?;
        Ok((name, variable))
    }

    fn element(&mut self, lexer: &mut Lexer, ty: Type) -> Parsed {
        let mut bits = 0;
        if matches!(lexer.peek(), Token::Word(_)) && ty.size() == 8 {
            let mut symbol = lexer.word()?;
            let generic = symbol == "generic" && lexer.take_mark(b'(');
            if generic {
                symbol = lexer.word()?;
                lexer.mark(b')')?;
            }
            let (offset, symbol) = (self.bytes.len(), symbol.to_owned());
            self.relocations.push(Relocation { offset, symbol, addend: lexer.offset()?, generic });
        } else {
            bits = lexer.literal()?.bits(ty);
        }
        self.bytes.extend(&bits.to_le_bytes()[..ty.size().into()]);
        Ok(())
    }
}
