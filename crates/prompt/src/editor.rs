//! Line editing, with history and completion.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossterm::event::{self, Event};
use rankscope_console::Handle;
use reedline::{
    ColumnarMenu, Completer, EditCommand, EditMode, Emacs, FileBackedHistory, HistoryItem, KeyCode,
    KeyModifiers, MenuBuilder, Prompt, PromptEditMode, PromptHistorySearch, Reedline, ReedlineEvent,
    ReedlineMenu, ReedlineRawEvent, Signal, SimpleMatchHighlighter, Span, Suggestion,
};

use crate::input::Input;
use crate::printer::write;

const MENU: &str = "completions";
const LINES_OF_HISTORY: usize = 2000;

/// Text that is to appear above the line that is being typed.
#[derive(Clone, Default)]
pub struct Above {
    text: Arc<Mutex<String>>,
    is_due: Arc<AtomicBool>,
}

impl Above {
    fn text(&self) -> MutexGuard<'_, String> {
        self.text.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, text: &str) {
        self.text().push_str(text);
        self.is_due.fetch_or(!text.is_empty(), Ordering::Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.text().is_empty()
    }

    pub fn take(&self) -> String {
        std::mem::take(&mut self.text())
    }
}

/// Keys that came after the end of a line, before the editor was asked for the next. It would drop them.
#[derive(Clone, Default)]
struct TypedAhead(Arc<Mutex<Option<String>>>);

impl TypedAhead {
    fn text(&self) -> MutexGuard<'_, Option<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn letter_of(event: &Event) -> Option<char> {
    let key = event.as_key_event()?;
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => Some('\n'),
        (KeyCode::Char(letter), false) => Some(letter),
        _ => None,
    }
}

struct Keys {
    emacs: Emacs,
    ahead: TypedAhead,
}

impl EditMode for Keys {
    fn parse_event(&mut self, raw: ReedlineRawEvent) -> ReedlineEvent {
        let (event, mut ahead) = (Event::from(raw), self.ahead.text());
        if let Some(text) = ahead.as_mut() {
            text.extend(letter_of(&event));
            return ReedlineEvent::None;
        }
        // What Enter becomes when it is pressed while a command runs.
        if event == Event::Key(event::KeyEvent::new(KeyCode::Char('j'), KeyModifiers::CONTROL)) {
            *ahead = Some(String::new());
            return ReedlineEvent::Multiple(vec![ReedlineEvent::Esc, ReedlineEvent::Submit]);
        }
        event.try_into().map_or(ReedlineEvent::None, |raw| self.emacs.parse_event(raw))
    }

    fn edit_mode(&self) -> PromptEditMode {
        self.emacs.edit_mode()
    }
}

struct Completion(Handle);

impl Completer for Completion {
    fn complete(&mut self, line: &str, end: usize) -> Vec<Suggestion> {
        let typed = line.get(..end).unwrap_or(line).to_owned();
        let found = self.0.with(move |console| console.complete(&typed)).unwrap_or_default();
        let suggest =
            |value| Suggestion { value, span: Span::new(found.start, end), ..Suggestion::default() };
        found.candidates.iter().cloned().map(suggest).collect()
    }
}

struct Words<'a>(&'a str);

impl Prompt for Words<'_> {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        self.0.into()
    }

    fn get_prompt_color(&self) -> reedline::Color {
        reedline::Color::Reset
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("search `{}`: ", search.term).into()
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
    Some(state.join("rankscope/history"))
}

pub struct Editor {
    /// None at a terminal that does not say where its cursor is.
    reedline: Option<Reedline>,
    ahead: TypedAhead,
    above: Above,
}

fn menu() -> ReedlineMenu {
    ReedlineMenu::EngineCompleter(Box::new(ColumnarMenu::default().with_name(MENU).with_marker("")))
}

impl Editor {
    pub fn new(console: Handle, above: Above) -> Self {
        let mut keys = reedline::default_emacs_keybindings();
        let complete =
            ReedlineEvent::UntilFound(vec![ReedlineEvent::Menu(MENU.to_owned()), ReedlineEvent::MenuNext]);
        keys.add_binding(KeyModifiers::NONE, KeyCode::Tab, complete);
        let ahead = TypedAhead::default();
        let mut reedline = Reedline::create()
            .with_edit_mode(Box::new(Keys { emacs: Emacs::new(keys), ahead: ahead.clone() }))
            .with_completer(Box::new(Completion(console)))
            .with_menu(menu())
            .with_quick_completions(true)
            .with_partial_completions(true)
            .with_highlighter(Box::new(SimpleMatchHighlighter::default()))
            .with_ansi_colors(std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()))
            .with_break_signal(above.is_due.clone())
            .with_poll_interval(Duration::from_millis(30));
        // Home may be read-only, and history then lasts for the session.
        if let Some(Ok(history)) =
            history_file().map(|file| FileBackedHistory::with_file(LINES_OF_HISTORY, file))
        {
            reedline = reedline.with_history(Box::new(history));
        }
        Self { reedline: Some(reedline), ahead, above }
    }

    /// `None` if the terminal does not allow editing.
    pub fn read(&mut self, prompt: &str) -> Option<Input> {
        let ahead = self.ahead.text().take().unwrap_or_default();
        if let Some((line, rest)) = ahead.split_once('\n') {
            *self.ahead.text() = Some(rest.to_owned());
            write(std::io::stdout(), &format!("{prompt}{line}\n"));
            let history = self.reedline.as_mut().map(Reedline::history_mut);
            drop(history.map(|history| history.save(HistoryItem::from_command_line(line))));
            return Some(Input::Line(line.to_owned()));
        }
        let mut reedline = self.reedline.take()?;
        reedline.run_edit_commands(&[EditCommand::InsertString(ahead)]);
        let signal = loop {
            match reedline.read_line(&Words(prompt)) {
                Ok(Signal::ExternalBreak(typed)) => reedline = show_above(reedline, typed, &self.above),
                other => break other,
            }
        };
        let _ = reedline.sync_history();
        self.reedline = signal.is_ok().then_some(reedline);
        match signal {
            Ok(Signal::Success(line)) => Some(Input::Line(line)),
            Ok(Signal::CtrlD) => Some(Input::End),
            Ok(_) => Some(Input::Interrupt),
            Err(_) => {
                let unread = || {
                    event::poll(Duration::ZERO)
                        .ok()
                        .filter(|&is_there| is_there)
                        .and_then(|_| event::read().ok())
                };
                *self.ahead.text() =
                    Some(std::iter::from_fn(unread).filter_map(|event| letter_of(&event)).collect());
                self.read(prompt)
            }
        }
    }
}

/// Reedline's own printer clears the screen for more than one line, and cuts lines that wrap. So it is made to
/// end the line unseen, and to start it anew below the text.
fn show_above(mut reedline: Reedline, typed: String, above: &Above) -> Reedline {
    let position = reedline.current_insertion_point();
    reedline.run_edit_commands(&[EditCommand::Clear]);
    let mut reedline = reedline.clear_menus().with_immediately_accept(true);
    while let Ok(Signal::ExternalBreak(_)) = reedline.read_line(&Words("")) {}
    write(std::io::stdout(), &format!("{}\r{}", crossterm::cursor::MoveUp(1), above.take()));
    reedline.run_edit_commands(&[
        EditCommand::InsertString(typed),
        EditCommand::MoveToPosition { position, select: false },
    ]);
    reedline.with_immediately_accept(false).with_menu(menu())
}
