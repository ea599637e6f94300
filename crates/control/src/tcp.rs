//! When TCP sockets last carried data. `/proc/PID/io` does not count `send` and `recv`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::time::Duration;

use crate::Pid;

const BY_FAMILY: u16 = 20;
const INFO_ATTRIBUTE: u16 = 2;
/// The states in which data may flow, one way at least. Sockets in the others have no times.
const CONNECTED: u32 = 1 << 1 | 1 << 4 | 1 << 5 | 1 << 8;
const HEADER: usize = 16;
/// In `struct inet_diag_msg`, and its size.
const INODE_AT: usize = 68;
const MESSAGE: usize = 72;
/// In `struct tcp_info`: the milliseconds since data was last sent, and received.
const LAST_DATA_AT: [usize; 2] = [44, 52];

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(bytes.get(at..at + 4)?.try_into().ok()?))
}

/// Messages and attributes alike start with their length, and are aligned to four bytes.
fn parts(mut bytes: &[u8], length_mask: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = Some((word(bytes, 0)? & length_mask) as usize).filter(|&length| length >= 4)?;
        let part = bytes.get(..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(part)
    })
}

fn idle_ms(socket: &[u8]) -> Option<u32> {
    let info = parts(socket.get(MESSAGE..)?, 0xffff)
        .find(|it| word(it, 0).is_some_and(|it| (it >> 16) as u16 == INFO_ATTRIBUTE))?;
    LAST_DATA_AT.iter().filter_map(|at| word(info, 4 + at)).min()
}

/// Asks the kernel's socket diagnostics, which need no privilege.
fn least_idle_ms(family: i32, inodes: &HashSet<u32>) -> Option<u32> {
    // SAFETY: no pointers, and the descriptor is new.
    let mut kernel = unsafe {
        let descriptor =
            libc::socket(libc::AF_NETLINK, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, libc::NETLINK_SOCK_DIAG);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))?
    };
    let mut request = [0_u8; HEADER + 56];
    request[0] = request.len() as u8;
    request[4..6].copy_from_slice(&BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request[HEADER..HEADER + 3].copy_from_slice(&[
        family as u8,
        libc::IPPROTO_TCP as u8,
        1 << (INFO_ATTRIBUTE - 1),
    ]);
    request[HEADER + 4..HEADER + 8].copy_from_slice(&CONNECTED.to_ne_bytes());
    kernel.write_all(&request).ok()?;
    let (mut buffer, mut least) = (vec![0; 64 * 1024], None);
    loop {
        let Ok(length @ 1..) = kernel.read(&mut buffer) else { return least };
        for message in parts(&buffer[..length], !0) {
            let Some(socket) =
                message.get(HEADER..).filter(|_| word(message, 4).is_some_and(|it| it as u16 == BY_FAMILY))
            else {
                return least;
            };
            if word(socket, INODE_AT).is_some_and(|inode| inodes.contains(&inode)) {
                least = least.into_iter().chain(idle_ms(socket)).min();
            }
        }
    }
}

/// How long ago any of these processes last moved data over TCP, if they have such a socket.
pub fn quiet_time(processes: impl Iterator<Item = Pid>) -> Option<Duration> {
    let links = processes.flat_map(|pid| pid.descriptors().filter_map(move |it| pid.descriptor(it)));
    let inode = |link: String| link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let inodes: HashSet<u32> = links.filter_map(inode).collect();
    let idle =
        [libc::AF_INET, libc::AF_INET6].into_iter().filter_map(|family| least_idle_ms(family, &inodes));
    idle.min().map(|ms| Duration::from_millis(ms.into()))
}
