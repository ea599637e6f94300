//! A real pseudo-terminal, with a screen that answers as a terminal's does.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(120);
const WHERE_IS_THE_CURSOR: &[u8] = b"\x1b[6n";

pub struct Terminal {
    master: File,
    /// Keeps the terminal open between programs.
    _slave: File,
    path: String,
    screen: vt100::Parser,
    /// All that was written to it.
    pub raw: Vec<u8>,
    /// How much of `raw` the screen has seen.
    shown: usize,
    /// The row from which on `expect` looks.
    mark: usize,
    pub is_mute: bool,
}

impl Terminal {
    pub fn new() -> Self {
        let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
        let master = OpenOptions::new().read(true).write(true).custom_flags(flags).open("/dev/ptmx").unwrap();
        // So tall that nothing scrolls away.
        let size = libc::winsize { ws_row: 200, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 };
        let (descriptor, mut number) = (master.as_raw_fd(), 0_u32);
        // SAFETY: each request gets a pointer to the type that it reads or writes.
        let results = unsafe {
            [
                libc::unlockpt(descriptor),
                libc::ioctl(descriptor, libc::TIOCSWINSZ, &size),
                libc::ioctl(descriptor, libc::TIOCGPTN, &mut number),
            ]
        };
        assert_eq!(results, [0; 3]);
        let path = format!("/dev/pts/{number}");
        std::fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        let slave = OpenOptions::new().read(true).custom_flags(libc::O_NOCTTY).open(&path).unwrap();
        let screen = vt100::Parser::new(size.ws_row, size.ws_col, 0);
        Self { master, _slave: slave, path, screen, raw: Vec::new(), shown: 0, mark: 0, is_mute: false }
    }

    /// A shell command that runs `rankscope debug` with this as its controlling terminal.
    pub fn command(&self, kind: &str, arguments: &str) -> String {
        let variables = format!("TERM={kind} XDG_STATE_HOME=$PWD/state");
        format!("{variables} setsid --ctty --wait rankscope debug {arguments} <>{} >&0 2>&0", self.path)
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    fn read(&mut self) {
        let _ = self.master.read_to_end(&mut self.raw);
        while self.shown < self.raw.len() {
            self.shown += 1;
            self.screen.process(&self.raw[self.shown - 1..self.shown]);
            if self.raw[..self.shown].ends_with(WHERE_IS_THE_CURSOR) && !self.is_mute {
                let (row, column) = self.screen.screen().cursor_position();
                self.press(&format!("\x1b[{};{}R", row + 1, column + 1));
            }
        }
    }

    fn rows(&self) -> Vec<String> {
        self.screen.screen().rows(0, u16::MAX).map(|row| row.trim_end().to_owned()).collect()
    }

    #[track_caller]
    fn wait(&mut self, what: &str, is_there: impl Fn(&[String], usize) -> bool) {
        let start = Instant::now();
        loop {
            self.read();
            let (rows, cursor) = (self.rows(), usize::from(self.screen.screen().cursor_position().0));
            if is_there(&rows, cursor) {
                return;
            }
            assert!(start.elapsed() < DEADLINE, "no {what:?} in:\n{}", rows.join("\n").trim_end());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits for the text to appear since the last command.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let mark = self.mark;
        self.wait(text, |rows, _| rows[mark..].join("\n").contains(text));
        self
    }

    /// Waits for the text to appear anywhere above the cursor.
    #[track_caller]
    pub fn wait_above(&mut self, text: &str) {
        self.wait(text, |rows, cursor| rows[..cursor].join("\n").contains(text));
    }

    /// Waits until this is typed at a prompt.
    #[track_caller]
    pub fn expect_line(&mut self, typed: &str) {
        let is_prompt = |row: &str| {
            row.starts_with("(rankscope") && row.split_once(')').unwrap_or_default().1.trim() == typed
        };
        let has_prompt =
            |rows: &[String], cursor: usize| is_prompt(&rows[cursor]) && rows[cursor].contains(')');
        self.wait(&format!("a prompt with {typed}"), has_prompt);
        self.mark = self.screen.screen().cursor_position().0.into();
    }

    /// Types a line at the next prompt, and waits until it is taken.
    #[track_caller]
    pub fn enter(&mut self, line: &str) -> &mut Self {
        self.expect_line("");
        self.press(&format!("{line}\r"));
        self.mark += 1;
        let mark = self.mark;
        self.wait(line, |_, cursor| cursor >= mark);
        self
    }
}
