//! Completes commands, symbols, groups and files.

use rankscope_debug::{Names, Place, Query, Reply};
use serde::Serialize;

use crate::Console;
use crate::commands::{self, Takes};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Completions {
    /// The byte of the line from which on a candidate replaces it.
    pub start: usize,
    pub candidates: Vec<String>,
}

/// Where the name at the end of an expression starts, with the members and subscripts that lead to it.
fn start_of_name(text: &str) -> usize {
    let (mut depth, mut start) = (0_u32, text.len());
    for (at, letter) in text.char_indices().rev() {
        let is_arrow = text[at..].starts_with("->") || (letter == '>' && text[..at].ends_with('-'));
        match letter {
            ']' | ')' => depth += 1,
            '[' | '(' if depth > 0 => depth -= 1,
            _ if depth > 0 || is_arrow || letter.is_alphanumeric() || "_.%:$".contains(letter) => {}
            _ => break,
        }
        start = at;
    }
    start
}

fn files(prefix: &str) -> Vec<String> {
    let folder = &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)];
    let entries =
        std::fs::read_dir(if folder.is_empty() { "." } else { folder }).into_iter().flatten().flatten();
    let path = |entry: std::fs::DirEntry| {
        format!(
            "{folder}{}{}",
            entry.file_name().to_string_lossy(),
            if entry.path().is_dir() { "/" } else { "" }
        )
    };
    entries.map(path).collect()
}

impl Console {
    /// For the word at the end of `line`.
    pub fn complete(&mut self, line: &str) -> Completions {
        let start = line.rfind(' ').map_or(0, |space| space + 1);
        let (before, word) = (line[..start].trim(), &line[start..]);
        let of = |start: usize, words: Vec<String>| {
            let mut candidates: Vec<String> =
                words.into_iter().filter(|it| it.starts_with(&line[start..])).collect();
            candidates.sort();
            Completions { start, candidates }
        };
        let owned = |words: Vec<&str>| words.into_iter().map(String::from).collect::<Vec<_>>();
        let mut keywords = commands::words_after(if before == "i" { "info" } else { before }, false);
        let Ok((command, arguments)) = commands::find(before) else { return of(start, owned(keywords)) };
        if before == "set" {
            keywords.extend(commands::SETTINGS);
        }
        if keywords.iter().any(|keyword| keyword.starts_with(word)) {
            return of(start, owned(keywords));
        }
        // Commands that take a command.
        let inner = match command.names[0] {
            "help" => Some(0),
            "on" | "thread apply" if !arguments.is_empty() => arguments.split(' ').next().map(str::len),
            _ => None,
        };
        if let Some(skipped) = inner {
            let offset = line[..start].trim_end().len() - arguments.len() + skipped;
            let offset = line.len() - line[offset..].trim_start().len();
            let inner = self.complete(&line[offset..]);
            return Completions { start: inner.start + offset, ..inner };
        }
        let is_in_condition = arguments.split(' ').any(|word| word == "if" || word == "where");
        match command.takes {
            _ if is_in_condition => self.names(line, start_of_name(line), Names::Expressions),
            Takes::Location if !arguments.contains(',') => self.names(line, start, Names::Locations),
            Takes::Expression | Takes::Location => self.names(line, start_of_name(line), Names::Expressions),
            Takes::Ranks => {
                let named = self.debugger.groups().keys().map(String::as_str);
                of(start, owned(named.chain(crate::focus::BUILT_IN).chain(["where"]).collect()))
            }
            Takes::File => of(start, files(word)),
            Takes::Nothing | Takes::Other | Takes::Command => Completions::default(),
        }
    }

    fn names(&mut self, line: &str, start: usize, of: Names) -> Completions {
        let stopped = self.debugger.stopped();
        let rank = self.debugger.focus().among(&stopped).first().or(stopped.first());
        let query = Query::Complete { prefix: line[start..].to_owned(), of };
        match rank.map(|rank| self.debugger.query_one(rank, Place::default(), query)) {
            Some(Ok(Reply::Names(mut candidates))) => {
                candidates.retain(|name| !name.contains(char::is_control));
                Completions { start, candidates }
            }
            _ => Completions::default(),
        }
    }
}
