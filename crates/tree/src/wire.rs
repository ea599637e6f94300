//! From messages to bytes: MessagePack with named fields, compressed by LZ4, and sealed by Noise.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Of one message, compressed or not.
pub const LARGEST_MESSAGE: usize = 64 << 20;
const DEEPEST_NESTING: usize = 64;
/// Fresh keys for each connection, which only holders of the job's key can agree on.
const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const LARGEST_FRAME: usize = u16::MAX as usize;
const LARGEST_GREETING: usize = 64;
const TAG: usize = 16;

pub type Key = [u8; 32];

/// The other end is not one of ours, and its connection is of no further use.
#[derive(Debug, PartialEq, Eq)]
pub struct Refused;

/// `None` if it is too large.
pub fn encode(message: &impl Serialize) -> Option<Vec<u8>> {
    let plain = rmp_serde::to_vec_named(message).ok().filter(|it| it.len() <= LARGEST_MESSAGE / 2)?;
    Some(lz4_flex::compress_prepend_size(&plain))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refused> {
    let (size, rest) = bytes.split_first_chunk().ok_or(Refused)?;
    let size = Some(u32::from_le_bytes(*size) as usize).filter(|&it| it <= LARGEST_MESSAGE).ok_or(Refused)?;
    let plain = lz4_flex::decompress(rest, size).map_err(|_| Refused)?;
    let mut reader = rmp_serde::Deserializer::from_read_ref(&plain);
    reader.set_max_depth(DEEPEST_NESTING);
    Deserialize::deserialize(&mut reader).map_err(|_| Refused)
}

enum Stage {
    Greeting(Box<snow::HandshakeState>),
    Open(snow::TransportState),
    Broken,
}

/// One end of a connection, without the I/O. Frames have a length of two bytes. Inside them runs a
/// stream of messages, with lengths of four.
pub struct Session {
    stage: Stage,
    /// What is to be written to the connection.
    pub outgoing: Vec<u8>,
    sealed: Vec<u8>,
    opened: Vec<u8>,
}

fn push_frame(outgoing: &mut Vec<u8>, frame: &[u8]) {
    outgoing.extend((frame.len() as u16).to_be_bytes());
    outgoing.extend(frame);
}

impl Session {
    pub fn new(key: &Key, version: &str, is_caller: bool) -> Result<Self, Refused> {
        let start = || {
            let builder = snow::Builder::new(PATTERN.parse()?).prologue(version.as_bytes())?.psk(0, key)?;
            if is_caller { builder.build_initiator() } else { builder.build_responder() }
        };
        let stage = Stage::Greeting(Box::new(start().map_err(|_| Refused)?));
        let mut session = Self { stage, outgoing: Vec::new(), sealed: Vec::new(), opened: Vec::new() };
        session.greet().map_err(|_| Refused)?;
        Ok(session)
    }

    fn greet(&mut self) -> Result<(), snow::Error> {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Broken) {
            Stage::Greeting(mut state) => {
                if state.is_my_turn() && !state.is_handshake_finished() {
                    let mut frame = [0; 2 * LARGEST_GREETING];
                    let length = state.write_message(&[], &mut frame)?;
                    push_frame(&mut self.outgoing, &frame[..length]);
                }
                match state.is_handshake_finished() {
                    true => Stage::Open(state.into_transport_mode()?),
                    false => Stage::Greeting(state),
                }
            }
            other => other,
        };
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open(_))
    }

    pub fn send(&mut self, message: &[u8]) -> Result<(), Refused> {
        let Stage::Open(state) = &mut self.stage else { return Err(Refused) };
        let stream = [&(message.len() as u32).to_be_bytes()[..], message].concat();
        for part in stream.chunks(LARGEST_FRAME - TAG) {
            let mut frame = vec![0; part.len() + TAG];
            state.write_message(part, &mut frame).map_err(|_| Refused)?;
            push_frame(&mut self.outgoing, &frame);
        }
        Ok(())
    }

    /// Takes bytes from the connection, and gives the messages that they complete.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Refused> {
        self.sealed.extend(bytes);
        while let Some(length) = self.sealed.first_chunk().map(|it| usize::from(u16::from_be_bytes(*it))) {
            if !self.is_open() && length > LARGEST_GREETING {
                return Err(Refused);
            }
            let Some(frame) = self.sealed.get(2..2 + length) else { break };
            let mut plain = vec![0; length];
            let opened = match &mut self.stage {
                Stage::Greeting(state) => state.read_message(frame, &mut plain).map(|_| 0),
                Stage::Open(state) => state.read_message(frame, &mut plain),
                Stage::Broken => return Err(Refused),
            };
            self.opened.extend(&plain[..opened.map_err(|_| Refused)?]);
            self.sealed.drain(..2 + length);
            self.greet().map_err(|_| Refused)?;
        }
        let mut messages = Vec::new();
        while let Some(length) = self.opened.first_chunk().map(|it| u32::from_be_bytes(*it) as usize) {
            if length > LARGEST_MESSAGE {
                return Err(Refused);
            }
            let Some(message) = self.opened.get(4..4 + length) else { break };
            messages.push(message.to_vec());
            self.opened.drain(..4 + length);
        }
        Ok(messages)
    }
}
