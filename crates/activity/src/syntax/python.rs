//! The statements and blocks of Python.

use super::SourceLoop;

/// One logical line.
#[derive(Clone, Debug)]
pub struct Statement {
    pub first: u32,
    pub last: u32,
    /// Its first word.
    pub word: String,
    indent: usize,
}

pub struct Block<'a> {
    pub head: &'a Statement,
    pub last: u32,
}

/// What is still open at the end of a line.
#[derive(Default)]
struct Open {
    brackets: usize,
    quote: Option<&'static str>,
}

impl Open {
    fn read(&mut self, mut rest: &str) {
        while let Some(first) = rest.chars().next() {
            let quote = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|it| rest.starts_with(it));
            let mut length = first.len_utf8();
            match (self.quote, first) {
                (Some(_), '\\') => length += rest[1..].chars().next().map_or(0, char::len_utf8),
                (Some(open), _) if rest.starts_with(open) => (self.quote, length) = (None, open.len()),
                (Some(_), _) => {}
                (None, '#') => break,
                (None, '(' | '[' | '{') => self.brackets += 1,
                (None, ')' | ']' | '}') => self.brackets = self.brackets.saturating_sub(1),
                (None, _) => (self.quote, length) = (quote, quote.map_or(length, str::len)),
            }
            rest = &rest[length..];
        }
        self.quote = self.quote.filter(|it| it.len() > 1);
    }
}

pub fn statements(text: &[String]) -> Vec<Statement> {
    let (mut statements, mut open, mut is_continued) = (Vec::<Statement>::new(), Open::default(), false);
    for (line, number) in text.iter().zip(1..) {
        let code = line.trim_start();
        match statements.last_mut() {
            Some(statement) if is_continued => statement.last = number,
            _ if code.is_empty() || code.starts_with('#') => continue,
            _ => {
                let word = code.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or("");
                let indent = line.len() - code.len();
                statements.push(Statement { first: number, last: number, word: word.to_owned(), indent });
            }
        }
        open.read(code);
        is_continued = open.brackets > 0 || open.quote.is_some() || line.ends_with('\\');
    }
    statements
}

/// The statement that has `line`, and those that it is inside of within its function, from the innermost.
pub fn enclosing(statements: &[Statement], line: u32) -> Vec<Block<'_>> {
    let (mut blocks, mut indent) = (Vec::new(), usize::MAX);
    for (at, head) in statements.iter().enumerate().rev().skip_while(|(_, it)| it.first > line) {
        if head.indent >= indent {
            continue;
        }
        if matches!(head.word.as_str(), "def" | "class" | "async") {
            break;
        }
        let body = statements[at + 1..].iter().take_while(|it| it.indent > head.indent);
        blocks.push(Block { head, last: body.last().unwrap_or(head).last });
        indent = head.indent;
    }
    blocks
}

/// Whether `name` is an item of a `with` by itself, as in `with name:` but not in `with other(name):`.
pub fn is_entered(heading: &str, name: &str) -> bool {
    let items = heading.trim_start().trim_start_matches("with").split([':', '#']).next().unwrap_or("");
    !items.contains('(')
        && items.split(',').any(|item| item.split(" as ").next().map(str::trim) == Some(name))
}

/// Whether some lines assign to `name`, or to a name within it.
pub fn may_rebind(lines: &[String], name: &str) -> bool {
    let words: Vec<&str> = name.split(|it: char| !it.is_alphanumeric() && it != '_').collect();
    let is_part = |target: &str| !target.is_empty() && (words.contains(&target) || name.starts_with(target));
    lines.iter().any(|line| {
        let assigned = line.rsplit_once('=').into_iter().chain(line.split_once(" in ")).map(|it| it.0);
        let aliased = line.split_once(" as ").map(|it| it.1);
        assigned.chain(aliased).flat_map(|it| it.split([' ', ',', '(', ')', '=', ':', '+', '-'])).any(is_part)
    })
}

pub fn loops_around(text: &[String], line: u32) -> Vec<SourceLoop> {
    let statements = statements(text);
    let loops =
        enclosing(&statements, line).into_iter().filter(|it| matches!(&*it.head.word, "for" | "while"));
    let describe = |Block { head, last }| SourceLoop {
        lines: head.first..=last,
        own_line: head.first,
        is_counted: head.word == "for",
    };
    loops.map(describe).collect()
}
