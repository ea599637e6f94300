//! The nodes' answers as they pass through `srun`, which keeps only short lines in one piece.
//!
//! A line is a mark, the node's name and a piece of its JSON. An empty piece ends the answer.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::merge::Part;

/// Prologs may print too.
const MARK: &str = "@rankscope";
/// With the rest of the line, less than Slurm's 1024 bytes.
const PIECE: usize = 700;
const LONGEST_ANSWER: usize = 64 << 20;

pub fn write(node: &str, parts: &[Part], to: &mut impl Write) -> io::Result<()> {
    let json = serde_json::to_vec(parts)?;
    let start = format!("{MARK} {node} ");
    let mut pieces = json.chunks(PIECE).chain([&[][..]]);
    pieces.try_for_each(|piece| to.write_all(&[start.as_bytes(), piece, b"\n"].concat()))
}

pub struct Answers {
    unfinished: HashMap<String, Vec<u8>>,
    pub finished: HashMap<String, Vec<Part>>,
}

impl Answers {
    pub fn expected_from(nodes: &[String]) -> Self {
        Self {
            unfinished: nodes.iter().map(|node| (node.clone(), Vec::new())).collect(),
            finished: HashMap::new(),
        }
    }

    /// `None` for a line that adds to no answer.
    pub fn add(&mut self, line: &[u8]) -> Option<()> {
        let mut fields =
            line.strip_prefix(MARK.as_bytes())?.strip_prefix(b" ")?.splitn(2, |&byte| byte == b' ');
        let (node, piece) = (str::from_utf8(fields.next()?).ok()?, fields.next()?);
        if piece.is_empty() {
            let (node, json) = self.unfinished.remove_entry(node)?;
            self.finished.insert(node, serde_json::from_slice(&json).ok()?);
        } else {
            self.unfinished.get_mut(node).filter(|json| json.len() < LONGEST_ANSWER)?.extend(piece);
        }
        Some(())
    }
}
