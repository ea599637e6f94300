//! Writes what the console says, as text or as lines of JSON.

use std::io::Write;

use rankscope_console::{Console, Item, Look, Outcome, Pace, render};
use rankscope_text::Style;

pub struct Printer {
    is_json: bool,
    look: Look,
}

/// Nobody may be reading any more, and there is nowhere else to say so.
pub fn write(mut stream: impl Write, text: &str) {
    let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
}

fn write_json(value: serde_json::Value) {
    // JSON leaves these controls bare, and a terminal may obey them.
    let escape = |letter: char| match letter.is_control() {
        true => format!("\\u{:04x}", u32::from(letter)),
        false => letter.to_string(),
    };
    write(std::io::stdout(), &(value.to_string().chars().map(escape).collect::<String>() + "\n"));
}

impl Printer {
    pub fn new(is_json: bool, size: u32, is_brief: bool) -> Self {
        Self { is_json, look: Look { style: Style::of(&std::io::stdout()), size, is_brief } }
    }

    pub fn text(&self, item: &Item) -> String {
        render(item, &self.look)
    }

    /// For what answers no command.
    pub fn event(&self, item: &Item) {
        match item {
            _ if self.is_json => write_json(serde_json::json!({ "event": item })),
            Item::Error { .. } | Item::Output { is_error: true, .. } => {
                let look = Look { style: Style::of(&std::io::stderr()), ..self.look };
                write(std::io::stderr(), &render(item, &look));
            }
            _ => write(std::io::stdout(), &self.text(item)),
        }
    }

    /// False if the command has failed.
    pub fn run(&self, console: &mut Console, line: &str, pace: Pace) -> bool {
        let mut items = Vec::new();
        let ok = console.run(line, pace, &mut |item| match item {
            // There is no end to these, so they are not kept for the answer.
            Item::Output { .. } | Item::Trace { .. } => self.event(&item),
            _ if self.is_json => items.push(item),
            _ => self.event(&item),
        });
        if self.is_json {
            write_json(serde_json::json!(Outcome { command: line.trim().to_owned(), ok, items }));
        }
        ok
    }
}
