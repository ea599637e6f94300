//! Reads the fuzzer's input as changes to bytes, or to a tree of values.

use rmpv::Value;

const EDGES: [u64; 12] =
    [0, 1, 2, 64, 255, 4096, 1 << 20, 0x7fff_ffff, 0xffff_ffff, 1 << 40, u64::MAX >> 1, u64::MAX];
const WORDS: [&str; 8] =
    ["", "0", "0-1048575", "4294967295", "NaN", "é\u{202e}界", "\x1b[2J\x07\r<b>&\n", "[1, (2, {"];
const MOST_CHANGES: usize = 24;

pub struct Change {
    pub place: usize,
    how: u8,
    value: u64,
}

/// The first byte picks a sample, and each eight of the rest are a change.
pub fn changes(input: &[u8], samples: usize) -> (usize, impl Iterator<Item = Change>) {
    let (first, rest) = input.split_first().unwrap_or((&0, &[]));
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &it| sum << 8 | u64::from(it));
    let change =
        move |it: &[u8]| Change { place: number(&it[..3]) as usize, how: it[3], value: number(&it[4..]) };
    (usize::from(*first) % samples, rest.chunks_exact(8).take(MOST_CHANGES).map(change))
}

/// The starts of the 16-byte lines that are not all zero. Changes elsewhere are mostly wasted.
pub fn busy_lines(bytes: &[u8]) -> Vec<usize> {
    let lines = bytes.chunks_exact(16).enumerate();
    lines.filter(|(_, line)| line.iter().any(|&it| it != 0)).map(|(index, _)| index * 16).collect()
}

impl Change {
    fn number(&self, old: u64) -> u64 {
        match self.how >> 2 & 3 {
            0 => EDGES[self.value as usize % EDGES.len()],
            1 => old ^ 1 << (self.value % 64),
            2 => old.wrapping_add_signed((self.value as i8).into()),
            _ => self.value,
        }
    }

    /// Where to write, and what. Half of all changes go to the first lines, where headers and notes are.
    pub fn patch(&self, bytes: &[u8], lines: &[usize]) -> (usize, Vec<u8>) {
        let among = if self.how & 16 == 0 { lines.len() } else { lines.len().min(512) };
        let width = 1 << (self.how & 3);
        let at = lines[self.place / 16 % among] + self.place % 16 / width * width;
        let mut old = [0; 8];
        old[..width].copy_from_slice(&bytes[at..at + width]);
        (at, self.number(u64::from_le_bytes(old)).to_le_bytes()[..width].to_vec())
    }

    pub fn edit(&self, tree: &mut Value) {
        let mut place = self.place % size(tree);
        let Some(node) = nth(tree, &mut place) else { return };
        match node {
            _ if self.how == u8::MAX => *node = Value::Nil,
            Value::Nil => *node = self.number(0).into(),
            Value::Boolean(it) => *it = !*it,
            Value::Integer(it) if self.how & 1 == 0 => *node = self.number(it.as_u64().unwrap_or(0)).into(),
            Value::Integer(_) => *node = (self.number(0) as i64).into(),
            Value::F64(it) => *it = [f64::NAN, f64::INFINITY, -1.0, 0.0, 1e308][self.value as usize % 5],
            Value::String(it) => {
                let (old, word) = (it.as_str().unwrap_or(""), WORDS[self.value as usize % WORDS.len()]);
                let kept: String =
                    old.chars().take(usize::from(self.how & 1) * (self.value >> 8 & 63) as usize).collect();
                *node = (kept + word).into();
            }
            Value::Array(items) if self.how & 1 == 0 => {
                items.truncate(self.value as usize % (items.len() + 1))
            }
            Value::Array(items) => items.extend(items.clone().into_iter().rev().take(8)),
            Value::Map(fields) if !fields.is_empty() => _ = fields.remove(self.value as usize % fields.len()),
            _ => {}
        }
    }
}

fn size(tree: &Value) -> usize {
    1 + match tree {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Map(fields) => fields.iter().map(|(_, value)| size(value)).sum(),
        _ => 0,
    }
}

fn nth<'a>(tree: &'a mut Value, left: &mut usize) -> Option<&'a mut Value> {
    let Some(fewer) = left.checked_sub(1) else { return Some(tree) };
    *left = fewer;
    match tree {
        Value::Array(items) => items.iter_mut().find_map(|item| nth(item, left)),
        Value::Map(fields) => fields.iter_mut().find_map(|(_, value)| nth(value, left)),
        _ => None,
    }
}
