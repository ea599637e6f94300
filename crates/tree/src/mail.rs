//! Messages as files in the job's folder, between the root and members that cannot connect to it.
//!
//! Each has a box, which is a folder. A letter is named `SENDER-NUMBER`, and is removed when read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::card;

pub const ROOT: u64 = 0;

pub struct Mailbox {
    folder: PathBuf,
    own: u64,
    sent: HashMap<u64, u64>,
    read: HashMap<u64, u64>,
}

impl Mailbox {
    pub fn open(folder: &Path, own: u64) -> io::Result<Self> {
        let mailbox = Self { folder: folder.to_owned(), own, sent: HashMap::new(), read: HashMap::new() };
        // Not with its parents: the job's folder may be gone for good.
        fs::create_dir(mailbox.box_of(own))?;
        Ok(mailbox)
    }

    fn box_of(&self, owner: u64) -> PathBuf {
        self.folder.join(format!("box-{owner}"))
    }

    pub fn remove_folder(self) {
        let _ = fs::remove_dir_all(self.folder);
    }

    pub fn send(&mut self, to: u64, message: &[u8]) -> io::Result<()> {
        let number = self.sent.get(&to).copied().unwrap_or(0);
        card::write_file(&self.box_of(to), &format!("{}-{number}", self.own), message)?;
        self.sent.insert(to, number + 1);
        Ok(())
    }

    /// The new letters with their senders, each sender's in their order. Fails once the box is gone.
    pub fn collect(&mut self) -> io::Result<Vec<(u64, Vec<u8>)>> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (sender, number) = name.to_str()?.split_once('-')?;
            Some((sender.parse::<u64>().ok()?, number.parse::<u64>().ok()?, entry.path()))
        };
        let mut letters: Vec<_> = fs::read_dir(self.box_of(self.own))?.flatten().filter_map(parse).collect();
        letters.sort();
        let mut messages = Vec::new();
        for (sender, number, path) in letters {
            let next = self.read.entry(sender).or_default();
            if number == *next
                && let Ok(message) = card::read_file(&path)
            {
                *next += 1;
                messages.push((sender, message));
                let _ = fs::remove_file(path);
            }
        }
        Ok(messages)
    }
}
