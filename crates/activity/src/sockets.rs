//! A socket's addresses, from the tables in `/proc`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};

use rankscope_control::Pid;
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};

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

/// No table has the other end of a local socket, but the kernel answers a question about it.
fn peer_on_host(inode: &str) -> Option<u32> {
    const BY_FAMILY: u32 = 20;
    const IS_REQUEST: u32 = 1 << 16;
    const SHOW_PEER: u32 = 4;
    const PEER_ATTRIBUTE: u32 = 2 << 16 | 8;
    // A `nlmsghdr`, and then a `unix_diag_req`: any state, and no cookie.
    let (header, inode) = ([40, BY_FAMILY | IS_REQUEST, 0, 0], inode.parse().ok()?);
    let words = header.into_iter().chain([libc::AF_UNIX as u32, !0, inode, SHOW_PEER, !0, !0]);
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let kernel =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG)).ok()?;
    let (mut kernel, mut answer) = (File::from(kernel), [0; 256]);
    kernel.write_all(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).ok()?;
    let length = kernel.read(&mut answer).ok()?;
    let word = |index: usize| Some(u32::from_le_bytes(*answer[..length].get(4 * index..)?.first_chunk()?));
    (word(1)? & 0xffff == BY_FAMILY && word(8)? == PEER_ATTRIBUTE).then(|| word(9))?
}

fn of_host(thread: Pid, inode: &str) -> Option<Socket> {
    let table = thread.read("net/unix")?;
    let mut rows = table.lines().map(|line| line.split_ascii_whitespace().skip(6));
    let path = rows.find_map(|mut fields| (fields.next()? == inode).then(|| fields.next()))?;
    Some(Socket {
        words: path.map_or("on this host".to_owned(), |path| format!("at {path}")),
        peer: peer_on_host(inode).map(|it| it.to_string()),
    })
}

pub fn find(thread: Pid, inode: &str) -> Option<Socket> {
    of_host(thread, inode).or_else(|| ["tcp", "udp"].iter().find_map(|it| of_internet(thread, inode, it)))
}
