//! Reads the user's lines on a thread of its own, one each time that it is asked.

use std::cell::RefCell;
use std::io::BufRead;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};

use rankscope_console::Handle;

use crate::editor::{Above, Editor};
use crate::printer::write;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Editor,
    /// A terminal that can only write line after line.
    Plain,
    /// No prompt is shown.
    Pipe,
}

pub enum Input {
    Line(String),
    Interrupt,
    End,
}

pub struct Lines {
    /// The reader gives up the editor at a terminal that does not answer it.
    mode: Arc<Mutex<Mode>>,
    prompt: RefCell<String>,
    prompts: Sender<String>,
    inputs: Receiver<Input>,
    above: Above,
}

fn read_plainly() -> Input {
    let mut line = Vec::new();
    match std::io::stdin().lock().read_until(b'\n', &mut line) {
        Ok(1..) => Input::Line(String::from_utf8_lossy(&line).into_owned()),
        _ => Input::End,
    }
}

impl Lines {
    pub fn start(first_mode: Mode, console: Handle) -> Self {
        let ((prompts, asked), (sender, inputs)) = (mpsc::channel::<String>(), mpsc::channel());
        let (mode, above) = (Arc::new(Mutex::new(first_mode)), Above::default());
        let lines =
            Self { mode: mode.clone(), prompt: RefCell::default(), prompts, inputs, above: above.clone() };
        std::thread::spawn(move || {
            let mut editor = (first_mode == Mode::Editor).then(|| Editor::new(console.clone(), above));
            for prompt in asked {
                let input = editor.as_mut().and_then(|editor| editor.read(&prompt)).unwrap_or_else(|| {
                    if first_mode != Mode::Pipe {
                        *mode.lock().unwrap_or_else(PoisonError::into_inner) = Mode::Plain;
                        write(std::io::stdout(), &prompt);
                    }
                    read_plainly()
                });
                let _ = sender.send(input);
                // Ends the console's wait.
                console.with(|_| ());
            }
        });
        lines
    }

    pub fn mode(&self) -> Mode {
        *self.mode.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ask(&self, prompt: String) {
        self.prompt.replace(prompt.clone());
        let _ = self.prompts.send(prompt);
    }

    /// After an input, the terminal is the caller's until it asks again.
    pub fn take(&self) -> Option<Input> {
        let input = match self.inputs.try_recv() {
            Err(mpsc::TryRecvError::Empty) => return None,
            other => other.unwrap_or(Input::End),
        };
        write(std::io::stdout(), &self.above.take());
        Some(input)
    }

    /// Whether the editor has yet to show what it was told last.
    pub fn is_behind(&self) -> bool {
        self.mode() == Mode::Editor && !self.above.is_empty()
    }

    /// Shows lines above the one that is being typed.
    pub fn tell(&self, text: String) {
        self.above.add(&text);
        if self.mode() != Mode::Editor && !self.above.is_empty() {
            write(std::io::stdout(), &format!("\n{}{}", self.above.take(), self.prompt.borrow()));
        }
    }
}
