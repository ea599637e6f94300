//! Fixed words, which must also survive the way from one agent to another.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use serde::de::{Deserialize, Deserializer, Error};

/// Under this name, serde does not try to borrow it from the message.
pub type Word = &'static str;

const MOST_WORDS: usize = 1024;
const LONGEST_WORD: usize = 256;

/// Each distinct word is kept until the process ends.
pub fn read<'de, D: Deserializer<'de>>(source: D) -> Result<Word, D::Error> {
    static KNOWN: Mutex<BTreeSet<Word>> = Mutex::new(BTreeSet::new());
    let text = String::deserialize(source)?;
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(word) = known.get(text.as_str()) {
        return Ok(word);
    }
    if known.len() >= MOST_WORDS || text.len() > LONGEST_WORD {
        return Err(D::Error::custom("not one of our words"));
    }
    let word: Word = text.leak();
    known.insert(word);
    Ok(word)
}
