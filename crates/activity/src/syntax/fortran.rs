//! The `do` loops of Fortran, in free or fixed form.

use super::SourceLoop;

fn split_label(text: &str) -> (Option<u32>, &str) {
    let text = text.trim();
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    (text[..text.len() - rest.len()].parse().ok(), rest.trim_start())
}

/// What follows `do`, if the statement starts a loop.
fn after_do(statement: &str) -> Option<&str> {
    let is_name = |text: &str| text.trim().chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let unnamed = statement.split_once(':').filter(|(name, _)| is_name(name)).map_or(statement, |it| it.1);
    let rest = unnamed.trim_start().strip_prefix("do")?;
    let is_keyword = rest.is_empty() || rest.starts_with([' ', '\t']) || rest.starts_with("while");
    Some(rest).filter(|rest| is_keyword && !rest.trim_start().starts_with(['=', '(']))
}

pub fn loops(text: &[String]) -> Vec<SourceLoop> {
    let (mut loops, mut open) = (Vec::new(), Vec::<(u32, Option<u32>, bool)>::new());
    for (line, number) in text.iter().zip(1..) {
        let line = line.split('!').next().unwrap_or("").to_ascii_lowercase();
        for (label, statement) in line.split(';').map(split_label) {
            let labelled =
                open.iter().rev().take_while(|(_, end, _)| label.is_some() && *end == label).count();
            let is_end = statement.strip_prefix("end").and_then(|it| it.trim_start().strip_prefix("do"));
            let ended = labelled.max(is_end.is_some_and(|it| it.is_empty() || it.starts_with(' ')).into());
            for (first, _, is_counted) in open.split_off(open.len().saturating_sub(ended)) {
                loops.push(SourceLoop { lines: first..=number, own_line: first, is_counted });
            }
            if let Some((end, rest)) = after_do(statement).map(split_label) {
                open.push((number, end, rest.contains('=') && !rest.starts_with("while")));
            }
        }
    }
    loops
}
