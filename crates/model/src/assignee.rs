//! The variable that a line of source allocates, from its text alone.

use crate::heap_check::Place;

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The parts of a list, up to the bracket that closes it.
fn arguments(text: &str) -> Vec<&str> {
    let (mut parts, mut depth, mut from) = (Vec::new(), 0_usize, 0);
    for (at, letter) in text.char_indices() {
        match letter {
            '(' | '[' => depth += 1,
            ')' | ']' if depth > 0 => depth -= 1,
            ',' | ')' | ']' if depth == 0 => {
                parts.push(text[from..at].trim());
                from = at + 1;
                if letter != ',' {
                    break;
                }
            }
            _ => {}
        }
    }
    parts
}

/// Such as `grid->rows[i]`, at the end of the text.
fn last_designator(text: &str) -> Option<&str> {
    let (text, mut depth) = (text.trim_end(), 0_usize);
    let is_part = |&(at, letter): &(usize, char)| {
        depth += usize::from(letter == ']');
        let is_inside = depth > 0;
        depth -= usize::from(letter == '[' && is_inside);
        let is_arrow = text[at..].starts_with("->") || (letter == '>' && text[..at].ends_with('-'));
        is_inside || is_arrow || is_in_name(letter) || letter == '.'
    };
    let (start, first) = text.char_indices().rev().take_while(is_part).last()?;
    is_in_name(first).then(|| &text[start..])
}

fn in_fortran(line: &str) -> Option<&str> {
    let lower = line.to_ascii_lowercase();
    let is_word = |at: &usize| !lower[..*at].ends_with(is_in_name);
    let at = lower.match_indices("allocate").map(|it| it.0).find(is_word)?;
    let list = line[at + "allocate".len()..].trim_start().strip_prefix('(')?;
    let mut objects =
        arguments(list).into_iter().filter(|it| !it.split('(').next().unwrap_or("").contains('='));
    let object = objects.next().filter(|_| objects.next().is_none())?;
    let object = object.rsplit("::").next()?.trim();
    // The last brackets have the bounds.
    let member = object.rfind('%').unwrap_or(0);
    Some(object[member..].find('(').map_or(object, |at| object[..member + at].trim_end()))
}

fn in_c(line: &str) -> Option<&str> {
    let line = line.split("//").next()?;
    let through = |name: &str, index: usize| {
        last_designator(arguments(line.split_once(name)?.1).get(index)?.rsplit_once('&')?.1)
    };
    let is_call = |at: &usize| {
        let rest = &line[*at..];
        ["alloc(", "memalign(", "dup(", "new "].iter().any(|it| rest.starts_with(it))
    };
    let assigned = || {
        let mut calls = line.char_indices().map(|it| it.0).filter(is_call);
        let (left, between) = line[..calls.next().filter(|_| calls.next().is_none())?].rsplit_once('=')?;
        last_designator(left).filter(|_| !between.contains([';', ',', '{']))
    };
    let grown = || {
        let methods = [".push_back(", ".emplace_back(", ".resize(", ".reserve(", ".assign("];
        last_designator(methods.iter().find_map(|it| line.split_once(it))?.0)
    };
    let constructed = || {
        let declared = line.trim_start().strip_prefix("std::vector<")?.split(['(', '{', '=']).next()?;
        last_designator(declared).filter(|_| !line.contains("), "))
    };
    through("posix_memalign(", 0)
        .or_else(|| through("MPI_Alloc_mem(", 2))
        .or_else(assigned)
        .or_else(grown)
        .or_else(constructed)
}

impl Place {
    /// `None` where the line allocates several, or does not say.
    pub fn assignee(&self) -> Option<&str> {
        let name = if self.is_fortran() { in_fortran(self.text()?) } else { in_c(self.text()?) };
        name.filter(|it| it.starts_with(|letter: char| letter.is_alphabetic() || letter == '_'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_allocates_one_variable_names_it() {
        for (line, name) in [
            ("double *flux = (double *)malloc(n * sizeof *flux);", Some("flux")),
            ("for (i = 0; i < n; i++) g->rows[i + 1] = new double[m];", Some("g->rows[i + 1]")),
            ("if (posix_memalign((void **)&a, 64, n)) abort();", Some("a")),
            ("std::vector<long> cells(4, 1);", Some("cells")),
            ("a = malloc(1), b = malloc(2);", None),
            ("n = 3; use(malloc(n));", None),
        ] {
            assert_eq!(in_c(line), name, "{line}");
        }
        assert_eq!(in_fortran("ALLOCATE (s(i)%t(0:n, size(u)), stat=error)"), Some("s(i)%t"));
        assert_eq!(in_fortran("allocate(a(n), b(n))"), None);
    }
}
