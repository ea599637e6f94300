//! Serves the debugger to a browser, through one port or socket.
//!
//! The console stays on its own thread, and HTTP has another. The session and its logs are kept here, so a
//! page that is reloaded, or a second one, sees all of it. The page's code is in `web/`.

mod calls;
mod guard;
mod http;
mod listener;
mod log;
mod session;

use std::sync::mpsc;

pub use listener::{Address, Listener, WebError};
use rankscope_console::Console;
use tokio::sync::watch;

/// Runs `commands`, and then serves until the user quits or `is_told_to_end`. `echo` gets each line of the job's output.
pub fn serve(
    mut listener: Listener,
    console: &mut Console,
    commands: &[String],
    echo: &mut dyn FnMut(&str),
    is_told_to_end: &mut dyn FnMut() -> bool,
) -> Result<(), WebError> {
    let (calls, inbox) = mpsc::channel();
    let (publisher, published) = watch::channel(session::Published::default());
    let mut server = session::Server::new(console, publisher, echo);
    http::start(&mut listener, calls, server.console.handle(), published).map_err(WebError::Start)?;
    server.begin(commands);
    while server.console.exit_status().is_none() && !is_told_to_end() {
        server.turn(&inbox);
    }
    Ok(())
}
