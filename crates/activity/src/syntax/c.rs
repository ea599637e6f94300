//! The loops of C and C++.

use super::SourceLoop;

const DEEPEST: usize = 64;

/// A word or one other character, and its line.
type Token<'a> = (&'a str, u32);

fn length_of_literal(text: &str, quote: char) -> usize {
    let mut is_escaped = true;
    let end = text.find(|letter| {
        let is_end = letter == quote && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |it| it + 1)
}

fn tokens(text: &[String]) -> Vec<Token<'_>> {
    let (mut tokens, mut is_in_comment, mut is_directive) = (Vec::new(), false, false);
    for (line, number) in text.iter().zip(1..) {
        if is_directive || (!is_in_comment && line.trim_start().starts_with('#')) {
            is_directive = line.ends_with('\\');
            continue;
        }
        let mut rest = line.as_str();
        while let Some(first) = rest.chars().next() {
            let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
            let length = match first {
                _ if is_in_comment => {
                    is_in_comment = !rest.contains("*/");
                    rest.find("*/").map_or(rest.len(), |it| it + 2)
                }
                '/' if rest.starts_with("//") => rest.len(),
                '/' if rest.starts_with("/*") => {
                    is_in_comment = true;
                    2
                }
                '"' | '\'' => length_of_literal(rest, first),
                _ if first.is_whitespace() => first.len_utf8(),
                _ => {
                    let is_part = |it: char| is_word(it) || (it == '\'' && first.is_ascii_digit());
                    let length = rest.find(|it| !is_part(it)).unwrap_or(rest.len()).max(first.len_utf8());
                    tokens.push((&rest[..length], number));
                    length
                }
            };
            rest = &rest[length..];
        }
    }
    tokens
}

/// The index of the bracket that closes the one at `open`.
fn closing(tokens: &[Token], open: usize) -> Option<usize> {
    let mut depth = 0;
    let is_closed = |(text, _): &Token| {
        depth += i32::from(matches!(*text, "(" | "{" | "[")) - i32::from(matches!(*text, ")" | "}" | "]"));
        depth <= 0
    };
    Some(open + tokens.get(open..)?.iter().position(is_closed)?)
}

/// The index of the last token of the statement that starts at `start`.
fn end_of(tokens: &[Token], start: usize, depth: usize) -> Option<usize> {
    let text = |at: usize| tokens.get(at).filter(|_| depth < DEEPEST).map(|token| token.0);
    let after_head = |open| end_of(tokens, closing(tokens, open)? + 1, depth + 1);
    match text(start)? {
        "{" => closing(tokens, start),
        "for" | "while" | "switch" => after_head(start + 1),
        "do" => closing(tokens, end_of(tokens, start + 1, depth + 1)? + 2).map(|it| it + 1),
        "if" => {
            let end = after_head(start + 1 + usize::from(text(start + 1)? == "constexpr"))?;
            if text(end + 1) == Some("else") { end_of(tokens, end + 2, depth + 1) } else { Some(end) }
        }
        _ => {
            let mut at = start;
            while text(at)? != ";" {
                let is_block = text(at)? == "{";
                at = closing(tokens, at)?;
                // A macro may stand for the head of a statement.
                if is_block && !matches!(text(at + 1), Some(";" | "," | "(" | ".")) {
                    return Some(at);
                }
                at += 1;
            }
            Some(at)
        }
    }
}

/// Those that start by `last_start`.
pub fn loops(text: &[String], last_start: u32) -> Vec<SourceLoop> {
    let tokens = tokens(text);
    let (mut loops, mut tails) = (Vec::new(), Vec::new());
    for (at, &(word, first)) in tokens.iter().enumerate().take_while(|(_, it)| it.1 <= last_start) {
        if !matches!(word, "for" | "while" | "do") || tails.contains(&at) {
            continue;
        }
        let Some(&(_, last)) = end_of(&tokens, at, 0).and_then(|end| tokens.get(end)) else { continue };
        let tail = (word == "do").then(|| end_of(&tokens, at + 1, 0)).flatten().map(|end| end + 1);
        tails.extend(tail);
        let own_line = tail.and_then(|it| tokens.get(it)).map_or(first, |it| it.1);
        let is_counted = word == "for" && tokens.get(at + 2).is_some_and(|it| it.0 != ";");
        loops.push(SourceLoop { lines: first..=last, own_line, is_counted });
    }
    loops
}
