//! A socket's addresses, from the tables in `/proc`.

use std::net::{IpAddr, SocketAddr};

use rankscope_control::Pid;

#[derive(Default)]
pub struct Socket {
    /// Follows "a socket": "to 10.0.0.7:5000 (TCP)".
    pub words: String,
    /// The inode of the other end, if that is on this host.
    pub peer: Option<String>,
}

/// The tables write an address as words in the processor's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(host.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..host.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(SocketAddr::new(host.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn of_internet(thread: Pid, inode: &str, protocol: &str) -> Option<Socket> {
    let table = |version| thread.read(&format!("net/{protocol}{version}")).unwrap_or_default();
    let text = table("") + &table("6");
    let row = |line: &'_ str| {
        let fields: Vec<&str> = line.split_ascii_whitespace().collect();
        Some((address(fields.get(1)?)?, address(fields.get(2)?)?, (*fields.get(9)?).to_owned()))
    };
    let rows: Vec<_> = text.lines().filter_map(row).collect();
    let (local, remote, _) = rows.iter().find(|(.., it)| it == inode)?;
    let peer = rows.iter().find(|(from, to, it)| (from, to) == (remote, local) && it != "0");
    let place = if remote.port() == 0 { format!("at {local}") } else { format!("to {remote}") };
    Some(Socket {
        words: format!("{place} ({})", protocol.to_uppercase()),
        peer: peer.map(|it| it.2.clone()),
    })
}

fn of_host(thread: Pid, inode: &str) -> Option<Socket> {
    let table = thread.read("net/unix")?;
    let mut rows = table.lines().map(|line| line.split_ascii_whitespace().skip(6));
    let path = rows.find_map(|mut fields| (fields.next()? == inode).then(|| fields.next()))?;
    Some(Socket { words: path.map_or("on this host".to_owned(), |path| format!("at {path}")), peer: None })
}

pub fn find(thread: Pid, inode: &str) -> Option<Socket> {
    of_host(thread, inode).or_else(|| ["tcp", "udp"].iter().find_map(|it| of_internet(thread, inode, it)))
}
