//! The error message that a program wrote before it gave up. A launcher buries it in the output of
//! all ranks, and of a program without debug info it is often all that there is to tell.

use rankscope_model::Finding;
use rankscope_model::end::End;

/// Programs follow their message with a farewell, but not with a long one.
const LATEST_LINES: usize = 12;
const MOST_LINES: usize = 3;
const MOST_LETTERS: usize = 300;

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| !letter.is_alphabetic()).filter(|word| word.len() > 1)
}

/// "ERROR: Lost atoms" does, and so does "Fatal error:". A solver's "error = 1e-6" does not.
fn opens_message(line: &str) -> bool {
    let is_alarm = |word: &str| ["error", "fatal"].iter().any(|it| word.eq_ignore_ascii_case(it));
    let says_more = match line.split_once([':', '=']) {
        Some((title, rest)) => {
            line[title.len()..].starts_with(':') && (rest.is_empty() || words(rest).count() > 1)
        }
        None => words(line).count() > 3,
    };
    words(line).take(2).any(is_alarm) && says_more
}

/// With the lines that go on from it, up to one that is empty or a rule.
fn message_in(output: &str) -> Option<String> {
    let lines: Vec<&str> = output.trim_end().lines().map(str::trim).collect();
    let latest = &lines[lines.len().saturating_sub(LATEST_LINES)..];
    let start = latest.iter().rposition(|line| opens_message(line))?;
    let message = latest[start..].iter().take(MOST_LINES).take_while(|line| words(line).next().is_some());
    let message = message.flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" ");
    (!message.ends_with(':')).then(|| message.chars().take(MOST_LETTERS).collect())
}

/// For a rank that has ended by its own decision.
pub fn add(finding: &mut Finding, end: &End) {
    let lacks_lines = finding.location.as_ref().is_some_and(|it| it.file.is_none());
    match message_in(&end.last_words).or_else(|| message_in(&end.last_output)) {
        Some(message) => finding.evidence.insert(0, format!("it had written \"{message}\"")),
        None if lacks_lines => finding.advice.insert(
            0,
            "the program gave up by itself, so its own output or log probably says why".to_owned(),
        ),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::message_in;

    #[test]
    fn a_message_is_told_from_a_solvers_progress() {
        let framed = " %%%%\n  Error in routine read (1):\n  file a.dat not found\n %%%%\n\n  stopping ...\n";
        assert_eq!(message_in(framed).as_deref(), Some("Error in routine read (1): file a.dat not found"));
        assert_eq!(message_in("9 1.5\nFATAL: no mesh\n").as_deref(), Some("FATAL: no mesh"));
        for progress in ["error = 1e-6 after many steps", "Error: 1.5E-06", "max error 3", "Error:", ""] {
            assert_eq!(message_in(progress), None, "{progress}");
        }
        assert_eq!(message_in(&format!("ERROR: long ago\n{}", "step\n".repeat(12))), None);
    }
}
