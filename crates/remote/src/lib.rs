//! Serves one rank over GDB's remote protocol, through the same requests as any other view.
//!
//! The rank's node needs no further port, and the rank stays traced by its agent all the while.

mod door;
mod registers;
mod signals;
mod stub;

use std::io::{self, Read, Write};
use std::time::Duration;

pub use door::Door;
use gdbstub::conn::{Connection, ConnectionExt};
use gdbstub::stub::run_blocking::{BlockingEventLoop, Event, WaitForStopReasonError};
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason};
use rankscope_debug::{Action, Answer, Loan, Place, Refusal};
use stub::Stub;

/// Passes requests on to the rank that is served.
pub trait Lender {
    fn ask(&self, place: Place, action: Action) -> Answer;
}

pub trait Socket: Read + Write + Send {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()>;
}

/// The stub reads and writes single bytes.
struct Buffered {
    socket: Box<dyn Socket>,
    unread: std::collections::VecDeque<u8>,
    unsent: Vec<u8>,
}

impl Buffered {
    fn fill(&mut self, patience: Option<Duration>) -> io::Result<()> {
        if !self.unread.is_empty() {
            return Ok(());
        }
        self.flush()?;
        self.socket.set_patience(patience)?;
        let mut bytes = [0; 4096];
        match self.socket.read(&mut bytes) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.unread.extend(&bytes[..length]),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Connection for Buffered {
    type Error = io::Error;

    fn write(&mut self, byte: u8) -> io::Result<()> {
        self.unsent.push(byte);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&std::mem::take(&mut self.unsent))
    }
}

impl ConnectionExt for Buffered {
    fn read(&mut self) -> io::Result<u8> {
        loop {
            self.fill(None)?;
            if let Some(byte) = self.unread.pop_front() {
                return Ok(byte);
            }
        }
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        self.fill(Some(Duration::from_millis(1)))?;
        Ok(self.unread.front().copied())
    }
}

struct Conversation;

impl BlockingEventLoop for Conversation {
    type Target = Stub;
    type Connection = Buffered;
    type StopReason = MultiThreadStopReason<u64>;

    fn wait_for_stop_reason(
        stub: &mut Stub,
        connection: &mut Buffered,
    ) -> Result<Event<Self::StopReason>, WaitForStopReasonError<Refusal, io::Error>> {
        /// A recording takes one instruction at a time, and each is over sooner than the shortest sleep.
        const EAGER_LOOKS: u32 = 20;
        let mut looks = 0_u32;
        loop {
            if let Some(reason) = stub.stop_reason().map_err(WaitForStopReasonError::Target)? {
                return Ok(Event::TargetStopped(reason));
            }
            looks = looks.saturating_add(1);
            if looks > EAGER_LOOKS && connection.peek().map_err(WaitForStopReasonError::Connection)?.is_some()
            {
                return Ok(Event::IncomingData(
                    connection.read().map_err(WaitForStopReasonError::Connection)?,
                ));
            }
        }
    }

    fn on_interrupt(stub: &mut Stub) -> Result<Option<Self::StopReason>, Refusal> {
        stub.ask(None, Action::Interrupt).map(|_| None)
    }
}

/// Lends a stopped rank to the debugger at the other end of `socket`, and takes it back, stopped, when
/// that one detaches, kills or goes away. Gives the reason if it did not leave in good order.
pub fn serve(lender: Box<dyn Lender>, socket: Box<dyn Socket>) -> Result<(), String> {
    let mut stub = Stub::borrow(lender).map_err(|refusal| refusal.to_string())?;
    let connection = Buffered { socket, unread: Default::default(), unsent: Vec::new() };
    let server =
        GdbStub::builder(connection).packet_buffer_size(32 << 10).build().map_err(|it| it.to_string());
    let outcome = server.and_then(|it| match it.run_blocking::<Conversation>(&mut stub) {
        Err(error) if error.is_connection_error() => Ok(DisconnectReason::Disconnect),
        outcome => outcome.map_err(|error| error.to_string()),
    });
    let _ = stub.ask(None, Action::Lend(Loan::End));
    outcome.map(drop)
}
