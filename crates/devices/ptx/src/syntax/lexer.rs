//! Splits PTX into tokens, one ahead of its reader.

use super::{Parsed, PtxError, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name or an opcode, with any dots inside it.
    Word(&'a str),
    /// Without its dot.
    Directive(&'a str),
    Number(&'a str),
    /// Without its quotes.
    Text(&'a str),
    Mark(u8),
    End,
}

impl std::fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Token::Word(text) | Token::Number(text) | Token::Text(text) => write!(f, "`{text:.80}`"),
            Token::Directive(name) => write!(f, "`.{name:.80}`"),
            Token::Mark(byte) => write!(f, "`{}`", byte.escape_ascii()),
            Token::End => write!(f, "the end of the text"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Literal {
    Integer(u64),
    /// As bits, which keeps a NaN's payload.
    Single(u32),
    Double(f64),
}

impl Literal {
    /// Its bits as a value of this type.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty) {
            (Literal::Integer(value), Type::Pred) => (value != 0).into(),
            (Literal::Integer(value), Type::F32) => (value as i64 as f32).to_bits().into(),
            (Literal::Integer(value), Type::F64) => (value as i64 as f64).to_bits(),
            (Literal::Integer(value), _) => value,
            (Literal::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Literal::Single(bits), _) => bits.into(),
            (Literal::Double(value), Type::F32) => (value as f32).to_bits().into(),
            (Literal::Double(value), _) => value.to_bits(),
        }
    }

    fn parse(text: &str) -> Option<Literal> {
        let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
        match text.split_at_checked(2) {
            Some(("0f" | "0F", digits)) if digits.len() == 8 => {
                u32::from_str_radix(digits, 16).ok().map(Literal::Single)
            }
            Some(("0d" | "0D", digits)) if digits.len() == 16 => {
                integer(digits, 16).map(f64::from_bits).map(Literal::Double)
            }
            Some(("0x" | "0X", digits)) => integer(digits, 16).map(Literal::Integer),
            Some(("0b" | "0B", digits)) => integer(digits, 2).map(Literal::Integer),
            _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(Literal::Double),
            _ => integer(text, if text.starts_with('0') { 8 } else { 10 }).map(Literal::Integer),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Position {
    offset: usize,
    pub line: u32,
}

impl Position {
    pub const START: Position = Position { offset: 0, line: 1 };
}

pub struct Lexer<'a> {
    text: &'a str,
    token: Token<'a>,
    /// Where `token` starts.
    start: Position,
    end: usize,
    /// Where the token before it ends.
    last_end: usize,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

/// Where the run of accepted bytes that starts at `from` ends.
fn span(bytes: &[u8], from: usize, accepts: impl Fn(u8) -> bool) -> usize {
    from + bytes[from..].iter().take_while(|&&byte| accepts(byte)).count()
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, start: Position) -> Lexer<'a> {
        let mut lexer = Lexer { text, token: Token::End, start, end: start.offset, last_end: start.offset };
        lexer.advance();
        lexer
    }

    pub fn peek(&self) -> Token<'a> {
        self.token
    }

    pub fn position(&self) -> Position {
        self.start
    }

    /// The blanks and comments before the next token.
    pub fn skipped(&self) -> &'a str {
        self.text.get(self.last_end..self.start.offset).unwrap_or_default()
    }

    pub fn advance(&mut self) -> Token<'a> {
        let bytes = self.text.as_bytes();
        let start = self.skip_blanks();
        let (token, end) = match bytes.get(start) {
            None => (Token::End, start),
            Some(b'.') => {
                let end = span(bytes, start + 1, is_name_byte);
                (Token::Directive(&self.text[start + 1..end]), end)
            }
            Some(b'0'..=b'9') => {
                let mut end = span(bytes, start, is_name_byte);
                if bytes.get(end) == Some(&b'.') && !bytes.get(end + 1).is_some_and(u8::is_ascii_alphabetic) {
                    end = span(bytes, end + 1, is_name_byte);
                }
                let has_exponent = matches!(bytes[end - 1], b'e' | b'E') && bytes[start..end].contains(&b'.');
                if has_exponent && matches!(bytes.get(end), Some(b'+' | b'-')) {
                    end = span(bytes, end + 1, is_name_byte);
                }
                (Token::Number(&self.text[start..end]), end)
            }
            Some(b'"') => match span(bytes, start + 1, |byte| byte != b'"' && byte != b'\n') {
                end if bytes.get(end) == Some(&b'"') => (Token::Text(&self.text[start + 1..end]), end + 1),
                _ => (Token::Mark(b'"'), start + 1),
            },
            Some(&byte) if is_name_byte(byte) => {
                // GCC's mkoffload writes `.version 6.3.target sm_35.file`, with nothing between the directives.
                let end = span(bytes, start, |byte| {
                    is_name_byte(byte) || (byte == b'.' && !bytes[start..].starts_with(b"sm_"))
                });
                (Token::Word(&self.text[start..end]), end)
            }
            Some(&byte) => (Token::Mark(byte), start + 1),
        };
        (self.last_end, self.start.offset, self.end) = (self.end, start, end);
        std::mem::replace(&mut self.token, token)
    }

    fn skip_blanks(&mut self) -> usize {
        let bytes = self.text.as_bytes();
        let mut at = self.end;
        loop {
            match &bytes[at..] {
                [b'\n', ..] => (at, self.start.line) = (at + 1, self.start.line + 1),
                [b' ' | b'\t' | b'\r', ..] => at += 1,
                [b'/', b'/', ..] => at += self.text[at..].find('\n').unwrap_or(bytes.len() - at),
                [b'/', b'*', ..] => {
                    let end = self.text[at + 2..].find("*/").map_or(bytes.len(), |length| at + length + 4);
                    self.start.line += bytes[at..end].iter().filter(|&&byte| byte == b'\n').count() as u32;
                    at = end;
                }
                _ => return at,
            }
        }
    }

    pub fn error(&self, message: impl Into<String>) -> PtxError {
        PtxError { line: self.start.line, message: message.into() }
    }

    pub fn unexpected(&self, wanted: &str) -> PtxError {
        self.error(format!("expected {wanted}, found {}", self.token))
    }

    pub fn take(&mut self, token: Token) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn take_mark(&mut self, mark: u8) -> bool {
        self.take(Token::Mark(mark))
    }

    /// Takes a directive to which `meaning` gives a value.
    pub fn take_directive<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let Token::Directive(name) = self.token else { return None };
        meaning(name).inspect(|_| _ = self.advance())
    }

    pub fn mark(&mut self, mark: u8) -> Parsed {
        if self.take_mark(mark) { Ok(()) } else { Err(self.unexpected(&Token::Mark(mark).to_string())) }
    }

    pub fn word(&mut self) -> Parsed<&'a str> {
        let Token::Word(word) = self.token else { return Err(self.unexpected("a name")) };
        self.advance();
        Ok(word)
    }

    pub fn literal(&mut self) -> Parsed<Literal> {
        let negative = self.take_mark(b'-');
        let literal = if let Token::Number(text) = self.token { Literal::parse(text) } else { None };
        let literal = literal.ok_or_else(|| self.unexpected("a number"))?;
        self.advance();
        Ok(match literal {
            _ if !negative => literal,
            Literal::Integer(value) => Literal::Integer(value.wrapping_neg()),
            Literal::Single(bits) => Literal::Single(bits ^ (1 << 31)),
            Literal::Double(value) => Literal::Double(-value),
        })
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.error("expected an integer")),
        }
    }

    /// The `+ 8` or `- 8` that may follow a name.
    pub fn offset(&mut self) -> Parsed<u64> {
        if self.take_mark(b'+') || self.token == Token::Mark(b'-') { self.integer() } else { Ok(0) }
    }

    /// Items between commas, up to and including `close`.
    pub fn list<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.take_mark(close) {
            if !items.is_empty() {
                self.mark(b',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn skip_statement(&mut self) -> Parsed {
        while self.token != Token::Mark(b';') && self.token != Token::End {
            self.advance();
        }
        self.mark(b';')
    }
}
