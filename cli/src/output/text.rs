//! Keeps other people's text from acting on a terminal or in a spreadsheet.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io;

use serde::Serialize;

/// `bytes` as text, with escapes for what is not UTF-8 or could drive a terminal.
pub(crate) fn printable(bytes: &[u8]) -> Cow<'_, str> {
    if let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains(is_active)) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if is_active(letter) { text.extend(letter.escape_default()) } else { text.push(letter) }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text.into()
}

/// `bytes` as [`printable`] text that no spreadsheet takes for a formula.
pub(crate) fn inert_cell(bytes: &[u8]) -> Cow<'_, str> {
    let text = printable(bytes);
    let is_digits = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_number = text.strip_prefix('-').is_some_and(is_digits);
    if text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number {
        return format!("'{text}").into();
    }
    text
}

/// Appends `value` as one line of JSON.
pub(crate) fn write_json_line(out: &mut Vec<u8>, value: &impl Serialize) -> serde_json::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, InertJson))?;
    out.push(b'\n');
    Ok(())
}

/// Control characters other than the line feed and the tab, and those that reorder text.
fn is_active(letter: char) -> bool {
    (letter.is_control() && !matches!(letter, '\n' | '\t'))
        || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the active characters that JSON itself would let through.
struct InertJson;

impl serde_json::ser::Formatter for InertJson {
    #[inline]
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> io::Result<()>
    where
        W: io::Write + ?Sized,
    {
        if fragment.bytes().fold(0, u8::max) < 0x7f {
            return out.write_all(fragment.as_bytes());
        }
        let mut written = 0;
        for (at, letter) in fragment.char_indices().filter(|(_, letter)| is_active(*letter)) {
            write!(out, "{}\\u{:04x}", &fragment[written..at], u32::from(letter))?;
            written = at + letter.len_utf8();
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable(b"a\x1b[2J\r\xff\tb"), "a\\u{1b}[2J\\r\\xff\tb");
        assert_eq!(printable("é\u{9b}\u{202e}".as_bytes()), "é\\u{9b}\\u{202e}");

        let (text, mut json) = ("é\u{1b}\u{7f}\u{9b}z", Vec::new());
        write_json_line(&mut json, &text).unwrap();
        assert_eq!(json, "\"é\\u001b\\u007f\\u009bz\"\n".as_bytes());
    }

    #[test]
    fn formulas_become_text_and_numbers_stay() {
        for formula in ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " \t=1"] {
            assert_eq!(inert_cell(formula.as_bytes()), format!("'{formula}"));
        }
        for plain in ["-1", "-0.5", "a=b", ""] {
            assert_eq!(inert_cell(plain.as_bytes()), plain);
        }
    }
}
