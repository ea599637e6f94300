//! Which compilers built the user's code. It reads no unit that a stack has not needed.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::elf::{Binary, ElfAddr};

const LONGEST_NAME: usize = 300;
const MOST_COMMENTS: usize = 8;
const MOST_NAMES: usize = 32;

#[derive(Default)]
pub struct Compilers(RefCell<BTreeSet<&'static [u8]>>);

impl Compilers {
    pub(crate) fn note(&self, binary: &Binary, address: ElfAddr) {
        let mut names = self.0.borrow_mut();
        if names.len() >= MOST_NAMES {
            return;
        }
        let producer = || binary.debug_info()?.unit_at(address)?.root()?.text(gimli::DW_AT_producer);
        match producer() {
            Some(producer) => _ = names.insert(producer.as_bytes()),
            // This section has no options, and also names the compiler of the C library's start-up code.
            None => {
                let (_, comments) = binary.image.section(".comment").unwrap_or_default();
                names.extend(
                    comments.split(|&byte| byte == 0).take(MOST_COMMENTS).filter(|it| !it.is_empty()),
                );
            }
        }
    }

    pub fn names(&self) -> BTreeSet<String> {
        let text = |name: &&[u8]| String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]).into_owned();
        self.0.borrow().iter().map(text).collect()
    }
}
