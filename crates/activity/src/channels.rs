//! Where a descriptor or a path leads, and who is at the other end.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::procfs::processes;
use rankscope_model::activity::{Action, Channel, Medium, Process};

use crate::sockets;

const SEARCH_PATIENCE: Duration = Duration::from_millis(300);
const MOST_OTHERS: usize = 8;

pub struct Channels {
    pub thread: Pid,
    pub pid: Pid,
    /// Asking about a file on which the thread hangs would hang us too.
    pub may_touch_files: bool,
    pub finds_peers: bool,
}

pub fn process(pid: Pid) -> Option<Process> {
    Some(Process { pid: pid.0, name: pid.stat()?.name })
}

/// A file system in user space lets a thread wait interruptibly, so its state alone does not tell.
pub fn may_wait_for_pipe(thread: Pid) -> bool {
    let is_so = |function: &str| {
        function == "0"
            || ["pipe", "fifo", "partner", "poll", "select"].iter().any(|it| function.contains(it))
    };
    thread.read("wchan").is_none_or(|it| is_so(&it))
}

/// The processes with a descriptor that leads to `link`, and whose access is not `unwanted`. `None` if
/// there was no time to see them all.
fn having(link: &str, unwanted: Option<i32>) -> Option<Vec<Process>> {
    let (started, mut found) = (Instant::now(), Vec::new());
    for pid in processes() {
        let access = |it| Some(pid.descriptor_flags(it)? & libc::O_ACCMODE);
        let is_it = |it| pid.descriptor(it).is_some_and(|to| to == link) && access(it) != unwanted;
        found.extend(pid.descriptors().any(is_it).then(|| process(pid)).flatten());
        if started.elapsed() > SEARCH_PATIENCE || found.len() == MOST_OTHERS {
            return Some(found).filter(|it| !it.is_empty());
        }
    }
    Some(found)
}

impl Channels {
    fn is_named_pipe(&self, path: &Path) -> bool {
        self.may_touch_files && fs::metadata(path).is_ok_and(|it| it.file_type().is_fifo())
    }

    /// In `/proc/locks` a waiter's line has the number of the lock that it waits for, and an arrow.
    fn lock_holders(&self, descriptor: i32) -> Option<Vec<Process>> {
        let table = fs::read_to_string("/proc/locks").ok()?;
        let inode = self.thread.fields(&format!("fdinfo/{descriptor}")).get("ino").map(|it| format!(":{it}"));
        let rows: Vec<Vec<&str>> =
            table.lines().map(|line| line.split_ascii_whitespace().collect()).collect();
        let is_ours = |row: &&Vec<&str>| match row[..] {
            [_, "->", _, _, _, pid, file, ..] => match &inode {
                Some(inode) => file.ends_with(inode) && (pid == "-1" || pid == self.pid.0.to_string()),
                None => pid == self.pid.0.to_string(),
            },
            _ => false,
        };
        let lock = rows.iter().find(is_ours)?[0];
        let held = rows.iter().find(|row| row.first() == Some(&lock) && row.get(1) != Some(&"->"))?;
        Some(vec![process(Pid(held.get(4)?.parse().ok()?))?])
    }

    pub fn of_descriptor(&self, descriptor: i32, action: Action) -> Channel {
        let link = self.thread.descriptor(descriptor).unwrap_or_default();
        let unwanted = if action == Action::Writing { libc::O_WRONLY } else { libc::O_RDONLY };
        let other_end = || self.finds_peers.then(|| having(&link, Some(unwanted)))?;
        let inode = link.strip_prefix("socket:[").and_then(|it| it.strip_suffix(']'));
        let (medium, name, others) = match inode {
            Some(inode) => {
                let socket = sockets::find(self.thread, inode).unwrap_or_default();
                let peer = socket.peer.filter(|_| self.finds_peers);
                (Medium::Socket, socket.words, peer.and_then(|it| having(&format!("socket:[{it}]"), None)))
            }
            None if link.starts_with("pipe:") => (Medium::Pipe, String::new(), other_end()),
            None if ["/dev/pts/", "/dev/tty", "/dev/console"].iter().any(|it| link.starts_with(it)) => {
                (Medium::Terminal, link.clone(), None)
            }
            None if !link.starts_with('/') => {
                let kind = link.trim_start_matches("anon_inode:").trim_matches(['[', ']']);
                (Medium::Other, kind.to_owned(), None)
            }
            None if action == Action::Locking => (Medium::File, link.clone(), self.lock_holders(descriptor)),
            None if self.is_named_pipe(&self.thread.path(&format!("fd/{descriptor}"))) => {
                (Medium::NamedPipe, link.clone(), other_end())
            }
            None => (Medium::File, link.clone(), None),
        };
        Channel { medium, name, descriptor: Some(descriptor), others }
    }

    /// `folder` is the descriptor from which a relative path starts.
    pub fn of_path(&self, folder: i32, path: &str) -> Channel {
        let start = match folder {
            _ if path.starts_with('/') => "root".to_owned(),
            libc::AT_FDCWD => "cwd".to_owned(),
            _ if path.is_empty() => return self.of_descriptor(folder, Action::Using),
            _ => format!("fd/{folder}"),
        };
        let is_pipe = self.is_named_pipe(&self.thread.path(&start).join(path.trim_start_matches('/')));
        let medium = if is_pipe { Medium::NamedPipe } else { Medium::File };
        Channel { medium, name: path.to_owned(), descriptor: None, others: None }
    }

    pub fn children(&self, wanted: Option<Pid>) -> Vec<Process> {
        let is_child = |it: &Pid| it.stat().is_some_and(|stat| stat.parent == self.pid);
        match wanted.filter(is_child) {
            Some(child) => process(child).into_iter().collect(),
            None if self.finds_peers => {
                processes().filter(is_child).filter_map(process).take(MOST_OTHERS).collect()
            }
            None => Vec::new(),
        }
    }
}
