//! Splits an expression, or a line of source, into tokens.

use std::ops::Range;

use crate::Number;
use crate::types::{Class, Scalar};

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Name(String),
    Register(String),
    Number(Number, Scalar),
    /// A Fortran real with a kind, such as `0.1_sp`.
    SuffixedReal(f64, String),
    Text(Vec<u8>),
    Symbol(&'static str),
    /// Nothing that an expression can have.
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
}

/// Longer ones first. Those that assign are here so that they are not taken for two others.
const C_SYMBOLS: &str = "<<= >>= -> ++ -- += -= *= /= %= &= |= ^= :: << >> <= >= == != && || + - * / % & | ^ ~ ! < > ( ) [ ] , . ? : = ; { } @";
const FORTRAN_SYMBOLS: &str = "** :: => <= >= == + - * / % < > ( ) , : = ; @";
const FORTRAN_SPELLINGS: [(&str, &str); 12] = [
    ("/=", "!="),
    (".eq.", "=="),
    (".ne.", "!="),
    (".lt.", "<"),
    (".le.", "<="),
    (".gt.", ">"),
    (".ge.", ">="),
    (".and.", "&&"),
    (".or.", "||"),
    (".not.", "!"),
    (".eqv.", ".eqv."),
    (".neqv.", ".neqv."),
];

fn starts_with(text: &str, word: &str) -> bool {
    text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

fn word_length(text: &str) -> usize {
    text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len())
}

fn number_length(text: &str, is_fortran: bool) -> usize {
    let (bytes, is_hex) = (text.as_bytes(), starts_with(text, "0x"));
    let continues = |at: usize| match bytes[at] {
        b'.' => !(is_fortran && FORTRAN_SPELLINGS.iter().any(|(word, _)| starts_with(&text[at..], word))),
        b'+' | b'-' => !is_hex && b"eEdD".contains(&bytes[at - 1]),
        byte => byte.is_ascii_alphanumeric() || byte == b'_',
    };
    (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
}

fn integer(number: i128, is_unsigned: bool, is_long: bool) -> Kind {
    let fits = if is_unsigned { u32::try_from(number).is_ok() } else { i32::try_from(number).is_ok() };
    let class = if is_unsigned || number > i64::MAX.into() { Class::Unsigned } else { Class::Signed };
    Kind::Number(Number::Integer(number), Scalar { class, size: if fits && !is_long { 4 } else { 8 } })
}

fn number(text: &str, is_fortran: bool) -> Option<Kind> {
    let text = text.to_ascii_lowercase();
    let real = |digits: &str, scalar| Some(Kind::Number(Number::Real(digits.parse().ok()?), scalar));
    if is_fortran {
        let (digits, kind) = text.split_once('_').unwrap_or((&text, ""));
        return match digits.parse::<u64>() {
            // Wherever a narrower kind does not overflow, the wide one gives the same.
            Ok(whole) => {
                Some(integer(whole.into(), false, !matches!(kind, "" | "1" | "2" | "4" | "int32" | "c_int")))
            }
            Err(_) if digits.contains('d') => real(&digits.replace('d', "e"), Scalar::DOUBLE),
            Err(_) if kind.is_empty() => real(digits, Scalar::FLOAT),
            Err(_) => Some(Kind::SuffixedReal(digits.parse().ok()?, kind.to_owned())),
        };
    }
    let digits = text.trim_end_matches(['u', 'l']);
    let (radix, figures) = match digits.split_at_checked(2) {
        Some(("0x", rest)) => (16, rest),
        Some(("0b", rest)) => (2, rest),
        _ if digits.contains(['.', 'e']) => {
            return digits
                .strip_suffix('f')
                .map_or_else(|| real(digits, Scalar::DOUBLE), |it| real(it, Scalar::FLOAT));
        }
        _ => (if digits.starts_with('0') { 8 } else { 10 }, digits),
    };
    let (suffix, number) = (&text[digits.len()..], u64::from_str_radix(figures, radix).ok()?);
    let is_long = suffix.contains('l');
    // Unless it is decimal, a constant is an `unsigned` before it is a `long`.
    let is_unsigned = suffix.contains('u') || (radix != 10 && !is_long && number >> 31 == 1);
    Some(integer(number.into(), is_unsigned, is_long))
}

/// The byte that C means by what follows a backslash, and the length of that.
fn escape(rest: &[u8]) -> Option<(u8, usize)> {
    let number = |digits: &[u8], radix: u32, most| {
        let digits = digits.iter().take(most).map_while(|&it| char::from(it).to_digit(radix));
        digits.fold((0, 0), |(sum, count), digit| ((u32::from(sum) * radix + digit) as u8, count + 1))
    };
    Some(match rest {
        [b'0'..=b'7', ..] => number(rest, 8, 3),
        [b'x', first, ..] if first.is_ascii_hexdigit() => {
            let (byte, length) = number(&rest[1..], 16, 2);
            (byte, length + 1)
        }
        [letter, ..] => {
            let named = b"abefnrtv".iter().position(|it| it == letter);
            (named.map_or(*letter, |index| b"\x07\x08\x1b\x0c\n\r\t\x0b"[index]), 1)
        }
        [] => return None,
    })
}

fn quoted(text: &str, is_fortran: bool) -> (Kind, usize) {
    let (bytes, mut inside, mut at) = (text.as_bytes(), Vec::new(), 1);
    while let Some(&byte) = bytes.get(at) {
        let next = bytes.get(at + 1).copied();
        let escaped = (byte == b'\\' && !is_fortran).then(|| escape(&bytes[at + 1..])).flatten();
        let (byte, length) = match escaped {
            Some((byte, length)) => (byte, length + 1),
            _ if byte != bytes[0] => (byte, 1),
            _ if is_fortran && next == Some(byte) => (byte, 2),
            _ if !is_fortran && byte == b'\'' && inside.len() == 1 => {
                return (Kind::Number(Number::Integer(inside[0] as i8 as i128), Scalar::CHAR), at + 1);
            }
            _ => return (Kind::Text(inside), at + 1),
        };
        inside.push(byte);
        at += length;
    }
    (Kind::Other(text.to_owned()), text.len())
}

fn first(text: &str, is_fortran: bool) -> (Kind, usize) {
    let truth = |value: bool, length| (Kind::Number(Number::Integer(value.into()), Scalar::BOOL), length);
    let respelt = FORTRAN_SPELLINGS.iter().find(|(word, _)| is_fortran && starts_with(text, word));
    let symbols = if is_fortran { FORTRAN_SYMBOLS } else { C_SYMBOLS };
    match (text.as_bytes(), respelt) {
        (_, Some((word, symbol))) => (Kind::Symbol(symbol), word.len()),
        _ if is_fortran && starts_with(text, ".true.") => truth(true, 6),
        _ if is_fortran && starts_with(text, ".false.") => truth(false, 7),
        ([b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..], _) => {
            let digits = &text[..number_length(text, is_fortran)];
            (number(digits, is_fortran).unwrap_or_else(|| Kind::Other(digits.to_owned())), digits.len())
        }
        ([b'"' | b'\'', ..], _) => quoted(text, is_fortran),
        ([b'$', ..], _) => {
            let signs = if text.starts_with("$$") { 2 } else { 1 };
            let length = signs + word_length(&text[signs..]);
            (Kind::Register(text[1..length].to_ascii_lowercase()), length)
        }
        _ if word_length(text) > 0 => (Kind::Name(text[..word_length(text)].to_owned()), word_length(text)),
        _ => match symbols.split(' ').find(|symbol| text.starts_with(symbol)) {
            Some(symbol) => (Kind::Symbol(symbol), symbol.len()),
            None => {
                let letter: String = text.chars().take(1).collect();
                (Kind::Other(letter.clone()), letter.len())
            }
        },
    }
}

/// Leaves out comments, and Fortran's marks of continuation.
pub fn split(text: &str, is_fortran: bool) -> Vec<Token> {
    split_with(text, is_fortran, &[])
}

/// For what a user types. There C's operators must not pass for Fortran's comments and continuations.
pub fn split_typed(text: &str, is_fortran: bool) -> Vec<Token> {
    split_with(
        text,
        is_fortran,
        if is_fortran { &["!=", "&&", "||", "+=", "-=", "*=", "!", "&"] } else { &[] },
    )
}

fn split_with(text: &str, is_fortran: bool, more_symbols: &[&'static str]) -> Vec<Token> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(letter) = text[at..].chars().next() {
        let rest = &text[at..];
        if let Some(symbol) = more_symbols.iter().find(|symbol| rest.starts_with(**symbol)) {
            tokens.push(Token { kind: Kind::Symbol(symbol), span: at..at + symbol.len() });
            at += symbol.len();
            continue;
        }
        let until = |end: &str| rest.find(end).map_or(rest.len(), |position| position + end.len());
        at += match letter {
            _ if letter.is_whitespace() || (is_fortran && letter == '&') => letter.len_utf8(),
            '!' if is_fortran => until("\n"),
            '/' if !is_fortran && rest.starts_with("//") => until("\n"),
            '/' if !is_fortran && rest.starts_with("/*") => until("*/"),
            _ => {
                let (kind, length) = first(rest, is_fortran);
                tokens.push(Token { kind, span: at..at + length });
                length
            }
        };
    }
    tokens
}
