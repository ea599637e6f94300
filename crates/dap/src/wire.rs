//! The protocol's messages: JSON after a header that gives its length.

use std::cell::RefCell;
use std::io::{BufRead, Read, Write};
use std::rc::Rc;

use rankscope_model::Location;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Response;

const LONGEST_MESSAGE: usize = 64 << 20;
const LONGEST_HEADER: u64 = 1024;

#[derive(Deserialize)]
pub struct Request {
    seq: i64,
    pub command: String,
    #[serde(default)]
    pub arguments: Value,
}

/// `None` at the end of the input.
pub fn read(input: &mut impl BufRead) -> Result<Option<Request>, String> {
    let bad = |why: &dyn std::fmt::Display| format!("the input is not the Debug Adapter Protocol: {why}");
    let mut length = None;
    loop {
        let mut line = String::new();
        if input.take(LONGEST_HEADER).read_line(&mut line).map_err(|error| bad(&error))? == 0 {
            return Ok(None);
        }
        match line.trim().split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case("Content-Length") => {
                length = value.trim().parse().ok()
            }
            Some(_) => {}
            None => break,
        }
    }
    let length =
        length.filter(|&it| it <= LONGEST_MESSAGE).ok_or_else(|| bad(&"it has no usable Content-Length"))?;
    let mut body = vec![0; length];
    input.read_exact(&mut body).map_err(|error| bad(&error))?;
    serde_json::from_slice(&body).map(Some).map_err(|error| bad(&error))
}

struct Outbox {
    output: Box<dyn Write>,
    sent: i64,
    events: Vec<Value>,
}

#[derive(Clone)]
pub struct Client {
    outbox: Rc<RefCell<Outbox>>,
    /// The numbers that it gives to the first line and the first column: 0 or 1.
    pub first_line: u32,
    pub first_column: u32,
}

impl Client {
    pub fn new(output: impl Write + 'static) -> Self {
        let outbox = Outbox { output: Box::new(output), sent: 0, events: Vec::new() };
        Self { outbox: Rc::new(outbox.into()), first_line: 1, first_column: 1 }
    }

    pub fn initialize(&mut self, arguments: &Value) {
        let first = |name| u32::from(arguments[name] != false);
        (self.first_line, self.first_column) = (first("linesStartAt1"), first("columnsStartAt1"));
    }

    /// As the client counts.
    pub fn line(&self, location: &Location) -> Option<u32> {
        Some(location.line?.checked_sub(1)? + self.first_line)
    }

    fn send(&self, mut message: Value) {
        let outbox = &mut *self.outbox.borrow_mut();
        outbox.sent += 1;
        message["seq"] = outbox.sent.into();
        let body = without_nulls(message).to_string();
        // A client that is gone has closed our input too, which ends the session.
        let _ = write!(outbox.output, "Content-Length: {}\r\n\r\n{body}", body.len());
        let _ = outbox.output.flush();
    }

    pub fn respond(&self, request: &Request, response: Response) {
        let (message, body) = match response {
            Ok(body) => (None, body),
            Err(why) => (
                Some(why.clone()),
                json!({ "error": { "id": 1, "format": "{why}", "variables": { "why": why } } }),
            ),
        };
        self.send(json!({
            "type": "response", "request_seq": request.seq, "command": request.command,
            "success": message.is_none(), "message": message, "body": body,
        }));
    }

    /// It is held back, since the response to the request that caused it comes first.
    pub fn event(&self, name: &str, body: Value) {
        self.outbox.borrow_mut().events.push(json!({ "type": "event", "event": name, "body": body }));
    }

    pub fn flush_events(&self) {
        let events = std::mem::take(&mut self.outbox.borrow_mut().events);
        events.into_iter().for_each(|event| self.send(event));
    }
}

/// The protocol's optional fields may be absent, but not null.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(name, it)| (name, without_nulls(it)))
            .collect(),
        other => other,
    }
}
