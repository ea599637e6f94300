//! Memory and instructions, of the rank whose frame the user looked at last.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rankscope_debug::{Instruction, Place, Query, Reply};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Response;
use crate::adapter::Adapter;
use crate::threads::source;

const MOST_BYTES: u32 = 1 << 20;
const MOST_INSTRUCTIONS: u32 = 10_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Range {
    memory_reference: String,
    offset: i64,
    count: u32,
    data: String,
    instruction_offset: i64,
    instruction_count: u32,
}

/// The first hexadecimal number in a value's text.
pub fn address_in(text: &str) -> Option<u64> {
    let digits = text.split_once("0x")?.1;
    u64::from_str_radix(digits.split(|letter: char| !letter.is_ascii_hexdigit()).next()?, 16).ok()
}

pub fn address(reference: &str, offset: i64) -> Result<u64, String> {
    let base = address_in(reference).or_else(|| reference.parse().ok());
    base.and_then(|base| base.checked_add_signed(offset))
        .ok_or_else(|| format!("`{reference}` is not an address"))
}

impl Adapter {
    fn ask_rank_in_view(&mut self, query: Query) -> Result<Reply, String> {
        self.console
            .debugger
            .query_one(self.rank_in_view, Place::default(), query)
            .map_err(|it| it.to_string())
    }

    pub fn read_memory(&mut self, range: Range) -> Response {
        let (address, length) =
            (address(&range.memory_reference, range.offset)?, range.count.min(MOST_BYTES));
        let bytes = match self.ask_rank_in_view(Query::ReadMemory { address, length })? {
            Reply::Bytes(bytes) => bytes,
            _ => Vec::new(),
        };
        let unreadable = (length as usize).saturating_sub(bytes.len());
        Ok(
            json!({ "address": format!("{address:#x}"), "data": STANDARD.encode(bytes), "unreadableBytes": unreadable }),
        )
    }

    pub fn write_memory(&mut self, range: Range) -> Response {
        let address = address(&range.memory_reference, range.offset)?;
        let bytes =
            STANDARD.decode(&range.data).map_err(|error| format!("the data is not Base64: {error}"))?;
        let count = bytes.len();
        self.ask_rank_in_view(Query::WriteMemory { address, bytes })?;
        Ok(json!({ "bytesWritten": count }))
    }

    pub fn instructions(&mut self, address: u64, skip: i64, count: u32) -> Result<Vec<Instruction>, String> {
        match self.ask_rank_in_view(Query::InstructionsAt { address, skip, count })? {
            Reply::Instructions(instructions) => Ok(instructions),
            _ => Ok(Vec::new()),
        }
    }

    pub fn disassemble(&mut self, range: Range) -> Response {
        let (address, skip) = (address(&range.memory_reference, range.offset)?, range.instruction_offset);
        let count = range.instruction_count.min(MOST_INSTRUCTIONS);
        let found = self.instructions(address, skip, count)?;
        let shown = |it: &Instruction| {
            let bytes: Vec<String> = it.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            json!({
                "address": format!("{:#x}", it.address), "instruction": it.text, "instructionBytes": bytes.join(" "),
                "symbol": it.location.function, "location": source(&it.location),
                "line": self.client.line(&it.location),
            })
        };
        // The client counts on exactly the positions that it has asked for.
        let before = skip.min(0).unsigned_abs().min(count.into()) as usize;
        let missing = before.saturating_sub(found.iter().filter(|it| it.address < address).count());
        let filler = || {
            std::iter::repeat(json!({ "address": "-1", "instruction": "??", "presentationHint": "invalid" }))
        };
        let all = filler().take(missing).chain(found.iter().map(shown)).chain(filler());
        Ok(json!({ "instructions": all.take(count as usize).collect::<Vec<Value>>() }))
    }
}
