//! Paths as text. A path is any bytes, and JSON holds only Unicode.
//!
//! A byte that is not UTF-8 becomes the private-use character at `ESCAPES` plus its value, so a path that is UTF-8 reads
//! as itself. One of those characters in the path is escaped byte by byte, which keeps the encoding reversible.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const ESCAPES: u32 = 0xef00;

fn escape(byte: &u8) -> Option<char> {
    char::from_u32(ESCAPES + u32::from(*byte))
}

fn unescape(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(ESCAPES)?).ok().filter(|byte| !byte.is_ascii())
}

pub fn encode(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match unescape(character) {
                Some(_) => text.extend(character.to_string().as_bytes().iter().filter_map(escape)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escape));
    }
    text
}

pub fn decode(text: &str) -> PathBuf {
    let mut bytes = Vec::new();
    for character in text.chars() {
        match unescape(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes).into()
}

/// An encoded path for a reader, with U+FFFD for what is not UTF-8.
pub fn shown(text: &str) -> String {
    decode(text).to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::OsStr;

    #[test]
    fn any_bytes_come_back() {
        for bytes in [&b"/caf\xe9/a.c"[..], b"\xff\xc3", "\u{efe9}\u{ef2f}\u{fffd}".as_bytes(), b"\xee\xbf", b""] {
            let path = Path::new(OsStr::from_bytes(bytes));
            assert_eq!(decode(&encode(path)).as_os_str(), path);
        }
    }

    #[test]
    fn a_path_in_utf8_is_its_own_text() {
        assert_eq!(encode("/café/100% \\x.c".as_ref()), "/café/100% \\x.c");
    }
}
