//! Finds the way to another node, whose interfaces need not all lead anywhere.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::wire::{Key, Session};

const PATIENCE: Duration = Duration::from_secs(2);
const MOST_ADDRESSES: usize = 16;

/// Loopback is left out where there is anything else: on another node it would be that node's.
fn own_addresses() -> Vec<IpAddr> {
    let (mut list, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is ours until it is freed, and each address has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut list) == 0 {
            for entry in std::iter::successors(list.as_ref(), |it| it.ifa_next.as_ref()) {
                let is_up = entry.ifa_flags & libc::IFF_UP as u32 != 0;
                match entry.ifa_addr.as_ref().filter(|_| is_up).map(|it| i32::from(it.sa_family)) {
                    Some(libc::AF_INET) => {
                        let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                        found.push(IpAddr::from(address.sin_addr.s_addr.to_ne_bytes()));
                    }
                    Some(libc::AF_INET6) => {
                        let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                        found.push(IpAddr::from(address.sin6_addr.s6_addr));
                    }
                    _ => {}
                }
            }
            libc::freeifaddrs(list);
        }
    }
    found.retain(|it| !it.is_loopback() && !matches!(it, IpAddr::V6(it) if it.is_unicast_link_local()));
    if found.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { found }
}

/// A listener, and the addresses under which others may try it.
pub fn listen() -> io::Result<(TcpListener, Vec<SocketAddr>)> {
    let mut addresses = own_addresses();
    let listener = match addresses.first() {
        Some(only) if only.is_loopback() => TcpListener::bind((*only, 0))?,
        // This one takes IPv4 too.
        _ if addresses.iter().any(IpAddr::is_ipv6) => TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0))?,
        _ => TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?,
    };
    // SAFETY: no pointers. All nodes of a job call at the same moment.
    unsafe { libc::listen(std::os::fd::AsRawFd::as_raw_fd(&listener), i32::MAX) };
    let port = listener.local_addr()?.port();
    addresses.truncate(MOST_ADDRESSES);
    Ok((listener, addresses.into_iter().map(|it| SocketAddr::new(it, port)).collect()))
}

fn call(address: SocketAddr, key: &Key, version: &str) -> Option<(TcpStream, Session)> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE).ok()?;
    let mut session = Session::new(key, version, true).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(&std::mem::take(&mut session.outgoing)).ok()?;
    let (mut bytes, started) = ([0; 128], Instant::now());
    while !session.is_open() {
        let length = stream.read(&mut bytes).ok().filter(|&it| it > 0 && started.elapsed() < 2 * PATIENCE)?;
        session.receive(&bytes[..length]).ok()?;
    }
    Some((stream, session))
}

/// Tries all addresses at once, and takes the first at which a holder of the key answers.
pub fn dial(addresses: &[SocketAddr], key: Key, version: &'static str) -> Option<(TcpStream, Session)> {
    let (sender, results) = mpsc::channel();
    for &address in addresses.iter().take(MOST_ADDRESSES) {
        let sender = sender.clone();
        let _ = std::thread::Builder::new().spawn(move || drop(sender.send(call(address, &key, version))));
    }
    drop(sender);
    results.into_iter().flatten().next()
}
