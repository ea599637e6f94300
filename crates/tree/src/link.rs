//! One TCP connection, which never blocks.

use std::io::{ErrorKind, Read, Write};
use std::time::Instant;

use mio::net::TcpStream;

use crate::wire::{LARGEST_MESSAGE, Refused, Session};

pub struct Link {
    pub stream: TcpStream,
    pub session: Session,
    /// Until its first message. A greeting alone proves nothing: it may be a copy of another's.
    pub unproven_since: Option<Instant>,
}

impl Link {
    pub fn flush(&mut self) -> Result<(), Refused> {
        let outgoing = &mut self.session.outgoing;
        while !outgoing.is_empty() {
            match self.stream.write(outgoing) {
                Ok(length) => drop(outgoing.drain(..length)),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && outgoing.len() <= LARGEST_MESSAGE => {
                    break;
                }
                Err(_) => return Err(Refused),
            }
        }
        Ok(())
    }

    /// What came before an error still counts.
    pub fn read(&mut self, messages: &mut Vec<Vec<u8>>) -> Result<(), Refused> {
        let mut bytes = [0; 16 << 10];
        loop {
            match self.stream.read(&mut bytes) {
                Ok(0) => return Err(Refused),
                Ok(length) => messages.extend(self.session.receive(&bytes[..length])?),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.flush(),
                Err(_) => return Err(Refused),
            }
            self.unproven_since.take_if(|_| !messages.is_empty());
        }
    }
}
