//! Colour, where a terminal wants it.

use std::io::IsTerminal;

#[derive(Clone, Copy)]
pub struct Style {
    colour: bool,
}

/// Text from a program or a report must not steer the terminal.
pub fn printable(text: &str) -> String {
    let visible = |letter: char| match letter {
        '\t' => "    ".to_owned(),
        _ if letter.is_control() => letter.escape_default().to_string(),
        _ => letter.to_string(),
    };
    text.chars().map(visible).collect()
}

impl Style {
    pub const PLAIN: Self = Self { colour: false };

    pub fn of(stream: &impl IsTerminal) -> Self {
        let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { colour: stream.is_terminal() && !is_refused && !is_dumb }
    }

    fn paint(self, code: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{code}m{}\x1b[0m", printable(text)) } else { printable(text) }
    }

    pub fn alarm(self, text: &str) -> String {
        self.paint("1;31", text)
    }

    pub fn strong(self, text: &str) -> String {
        self.paint("1", text)
    }

    pub fn faint(self, text: &str) -> String {
        self.paint("2", text)
    }

    pub fn ranks(self, text: &str) -> String {
        self.paint("36", text)
    }
}
