//! Takes arguments apart.

use std::str::FromStr;

/// The first word, and the rest.
pub fn split(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

pub fn number<T: FromStr>(text: &str, what: &str) -> Result<T, String> {
    text.trim().parse().map_err(|_| format!("`{text}` is not {what}"))
}

/// 1 if there is none.
pub fn count(text: &str) -> Result<u32, String> {
    match text {
        "" => Ok(1),
        _ => number::<std::num::NonZeroU32>(text, "a count; write one like 3").map(Into::into),
    }
}

/// The positions that are outside all brackets and quotes.
pub fn outer_positions(text: &str) -> Vec<usize> {
    let (mut depth, mut quote, mut is_escaped) = (0_usize, None, false);
    let mut positions = Vec::new();
    for (at, letter) in text.char_indices() {
        match (quote, letter) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != letter),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, _) if depth == 0 => positions.push(at),
            _ => {}
        }
    }
    positions
}

/// What comes before a word such as `if`, and what follows it.
pub fn around<'a>(text: &'a str, keyword: &str) -> (&'a str, Option<&'a str>) {
    let is_there = |&at: &usize| {
        let ends = |rest: &str| rest.is_empty() || rest.starts_with([' ', '\t', '(']);
        (at == 0 || text[..at].ends_with([' ', '\t'])) && text[at..].strip_prefix(keyword).is_some_and(ends)
    };
    match outer_positions(text).into_iter().find(is_there) {
        Some(at) => (text[..at].trim(), Some(text[at + keyword.len()..].trim())),
        None => (text.trim(), None),
    }
}

pub fn list(text: &str) -> Vec<&str> {
    let commas = outer_positions(text).into_iter().filter(|&at| text[at..].starts_with(','));
    let mut start = 0;
    let part = |end: usize| text[std::mem::replace(&mut start, end + 1)..end].trim();
    commas.chain([text.len()]).map(part).collect()
}

/// The letters after a leading `/`, and the rest.
pub fn modifiers(text: &str) -> (&str, &str) {
    let Some(text) = text.strip_prefix('/') else { return ("", text) };
    let (letters, rest) =
        text.split_at(text.find(|it: char| !it.is_ascii_alphanumeric()).unwrap_or(text.len()));
    (letters, rest.trim())
}

/// `1 3-5`
pub fn ids(text: &str, known: &[u32]) -> Result<Vec<u32>, String> {
    let mut ids = Vec::new();
    for part in text.split([' ', ',']).filter(|part| !part.is_empty()) {
        let what = "a number, or a range like 2-4";
        match part.split_once('-') {
            None => ids.push(number(part, what)?),
            Some((first, last)) => {
                let range = number::<u32>(first, what)?..=number(last, what)?;
                ids.extend(known.iter().filter(|id| range.contains(id)));
            }
        }
    }
    Ok(if text.is_empty() { known.to_vec() } else { ids })
}
