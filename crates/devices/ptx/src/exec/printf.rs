//! `vprintf`: formats on the host, from a format and arguments in device memory.

use std::ffi::CString;
use std::sync::Mutex;

use super::Step;
use crate::syntax::Type;

/// Output waits for the kernel's end, as on a GPU, unless there is more than this.
const BUFFER: usize = 1 << 20;

type Read<'a> = &'a mut dyn FnMut(u64, Type) -> Step<u64>;

/// Returns the number of arguments used, or -1 for a null format, as CUDA's does.
pub fn print(format: u64, arguments: u64, read: Read, output: &Mutex<Vec<u8>>) -> Step<i32> {
    if format == 0 {
        return Ok(-1);
    }
    let format = string(read, format, usize::MAX)?;
    let mut formatter = Formatter { read, next: arguments, used: 0, text: Vec::new() };
    let mut rest = &format[..];
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        formatter.text.extend(&rest[..start]);
        rest = &rest[start..];
        rest = &rest[formatter.convert(rest)?..];
    }
    let mut output = output.lock().unwrap();
    output.extend(formatter.text.iter().chain(rest));
    if output.len() > BUFFER {
        flush(&mut output);
    }
    Ok(formatter.used)
}

/// Through C's `stdout`, which keeps it in order with what the host has printed.
pub fn flush(output: &mut Vec<u8>) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }
    if !output.is_empty() {
        // SAFETY: the bytes are readable, and C's streams are safe to use from any thread.
        unsafe {
            libc::fwrite(output.as_ptr().cast(), 1, output.len(), stdout);
            libc::fflush(stdout);
        }
        output.clear();
    }
}

fn string(read: Read, address: u64, limit: usize) -> Step<Vec<u8>> {
    let bytes = (0..limit as u64).map(|offset| read(address.wrapping_add(offset), Type::U8).map(|byte| byte as u8));
    bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
}

struct Formatter<'a> {
    read: Read<'a>,
    next: u64,
    used: i32,
    text: Vec<u8>,
}

/// Takes the leading bytes that are in `set`.
fn take<'a>(rest: &mut &'a [u8], set: &[u8]) -> &'a [u8] {
    rest.split_off(..rest.iter().take_while(|byte| set.contains(byte)).count()).unwrap_or_default()
}

impl Formatter<'_> {
    fn argument(&mut self, ty: Type) -> Step<u64> {
        let size = u64::from(ty.size());
        let address = self.next.wrapping_add(size - 1) & !(size - 1);
        (self.next, self.used) = (address.wrapping_add(size), self.used + 1);
        (self.read)(address, ty)
    }

    /// A width or a precision.
    fn number(&mut self, rest: &mut &[u8]) -> Step<i32> {
        let number = match rest.strip_prefix(b"*") {
            Some(after) => {
                *rest = after;
                self.argument(Type::S32)? as i32
            }
            None => take(rest, b"0123456789")
                .iter()
                .fold(0i32, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into())),
        };
        Ok(number.clamp(-(BUFFER as i32), BUFFER as i32))
    }

    /// Formats the conversion that `format` starts with, and returns its length.
    fn convert(&mut self, format: &[u8]) -> Step<usize> {
        let mut rest = &format[1..];
        let flags = take(&mut rest, b"-+ #0");
        let width = self.number(&mut rest)?;
        let precision = if take(&mut rest, b".").is_empty() { -1 } else { self.number(&mut rest)? };
        let size = take(&mut rest, b"hlzjtL");
        let conversion = rest.split_off_first().copied().unwrap_or(0);
        let length = format.len() - rest.len();

        macro_rules! append {
            ($size:expr, $value:expr) => {{
                let (spec, value) = ([b"%", flags, b"*.*", $size, &[conversion, 0]].concat(), $value);
                // SAFETY: `spec` is one conversion, with two stars and a value of this type. The buffer has its room.
                let print = |buffer: *mut u8, room| unsafe {
                    libc::snprintf(buffer.cast(), room, spec.as_ptr().cast(), width, precision, value)
                };
                let (start, needed) = (self.text.len(), print(std::ptr::null_mut(), 0).max(0) as usize);
                self.text.resize(start + needed + 1, 0);
                print(self.text[start..].as_mut_ptr(), needed + 1);
                self.text.pop();
            }};
        }
        match (conversion, size) {
            (b'%', _) => self.text.push(b'%'),
            (b'c', _) => append!(b"", self.argument(Type::S32)? as i32),
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', b"" | b"h" | b"hh") => {
                append!(size, self.argument(Type::S32)? as i32)
            }
            (b'd' | b'i' | b'o' | b'u' | b'x' | b'X', _) => append!(b"ll", self.argument(Type::U64)?),
            (b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A', _) => {
                append!(b"", f64::from_bits(self.argument(Type::F64)?))
            }
            (b'p', _) => append!(b"", self.argument(Type::U64)?),
            (b's', _) => {
                let text = match self.argument(Type::U64)? {
                    0 => b"(null)".to_vec(),
                    address => string(self.read, address, precision.try_into().unwrap_or(usize::MAX))?,
                };
                let text = CString::new(text).unwrap_or_default();
                append!(b"", text.as_ptr());
            }
            _ => self.text.extend(&format[..length]),
        }
        Ok(length)
    }
}
