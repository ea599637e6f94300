//! Finds the loops around a line of source. It knows only as much of each language as that takes.

mod c;
mod fortran;
pub mod python;

use std::ops::RangeInclusive;

/// Lines count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLoop {
    pub lines: RangeInclusive<u32>,
    /// The line with its condition.
    pub own_line: u32,
    /// It steps a counter, or goes through a collection.
    pub is_counted: bool,
}

/// The outermost comes first.
pub fn loops_around(file: &str, text: &[String], line: u32) -> Vec<SourceLoop> {
    let extension = file.rsplit_once('.').map_or("", |(_, it)| it).to_ascii_lowercase();
    let mut loops = match extension.as_str() {
        "py" | "" => python::loops_around(text, line),
        "f" | "for" | "ftn" | "fpp" | "f77" | "f90" | "f95" | "f03" | "f08" | "cuf" => fortran::loops(text),
        _ => c::loops(text, line),
    };
    loops.retain(|it| it.lines.contains(&line));
    loops.sort_by_key(|it| (*it.lines.start(), std::cmp::Reverse(*it.lines.end())));
    loops
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first, the last and the own line of each loop around the line that has `HERE`.
    fn around(file: &str, text: &str) -> Vec<(u32, u32, u32)> {
        let lines: Vec<String> = text.lines().map(str::to_owned).collect();
        let line = lines.iter().position(|it| it.contains("HERE")).unwrap() as u32 + 1;
        loops_around(file, &lines, line)
            .iter()
            .map(|it| (*it.lines.start(), *it.lines.end(), it.own_line))
            .collect()
    }

    #[test]
    fn loops_of_c_end_with_their_statements() {
        let text = "while (a) b(); /* for (;;) { */\ndo {\n  puts(\"}\");\n  for (i = 0; i < 1'000; i++)\n    \
                    if (x) y('}');\n    else HERE;\n  z();\n} while (go);\nend();";
        assert_eq!(around("a.c", text), [(2, 8, 8), (4, 6, 4)]);
        assert_eq!(around("a.c", "for (;;) {\nHERE"), []);
    }

    #[test]
    fn loops_of_fortran_end_with_end_do_or_their_label() {
        let text = "outer: do while (go)\n do 10 i = 1, n\n do 10 j = 1, n\n dose = HERE\n10 continue\n \
                    do k = 1, 2; x = 1; enddo\nend do outer";
        assert_eq!(around("a.F90", text), [(1, 7, 1), (2, 5, 2), (3, 5, 3)]);
    }

    #[test]
    fn a_with_shows_a_holder_only_while_its_name_means_the_same() {
        assert!(python::is_entered("  with a, self.lock as b:  # c", "self.lock"));
        assert!(!python::is_entered("with unlocked(a, lock, b):", "lock"));
        let rebinds = |line: &str, name| python::may_rebind(&[line.to_owned()], name);
        assert!(rebinds("node = node.next", "node.lock") && rebinds("for i in range(3):", "locks[i]"));
        assert!(!rebinds("self.count += 1", "self.lock"));
    }

    #[test]
    fn loops_of_python_end_with_their_indentation() {
        let text = "for a in b:\n  def f():\n    while (x and\n  y):\n      '''\nfor\n'''\n      z = [HERE\n  \
                    for k in m]\n\n      w()\n    done()";
        assert_eq!(around("a.py", text), [(3, 11, 3)]);
    }
}
