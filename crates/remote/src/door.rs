//! Where another debugger connects. Whoever gets in can run code as the user, so only the user does.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use crate::Socket;

pub enum Door {
    /// In a folder that only the user can enter.
    Private(UnixListener, tempfile::TempDir),
    /// For programs that know only TCP.
    Loopback(TcpListener),
}

const NAME: &str = "gdb";

impl Socket for UnixStream {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(patience)
    }
}

impl Socket for TcpStream {
    fn set_patience(&self, patience: Option<Duration>) -> io::Result<()> {
        self.set_read_timeout(patience)
    }
}

/// The owner of the connection's other end, which is in the kernel's table too.
fn peer_user(stream: &TcpStream) -> Option<u32> {
    let (theirs, ours) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
    if theirs.ip() != Ipv4Addr::LOCALHOST {
        return None;
    }
    // Java's sockets are in the second table, with addresses that end as those of the first.
    let ends = [theirs.port(), ours.port()].map(|port| format!("0100007F:{port:04X}"));
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().filter_map(|it| std::fs::read_to_string(it).ok()).find_map(
        |table| {
            table.lines().find_map(|line| {
                let fields: Vec<&str> = line.split_ascii_whitespace().collect();
                let is_established = *fields.get(3)? == "01";
                (is_established && fields[1].ends_with(&ends[0]) && fields[2].ends_with(&ends[1]))
                    .then(|| fields.get(7)?.parse().ok())?
            })
        },
    )
}

impl Door {
    /// With a port, on loopback; 0 takes any that is free.
    pub fn open(port: Option<u16>) -> io::Result<Self> {
        let Some(port) = port else {
            let private = std::fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("rankscope-").permissions(private).tempdir()?;
            let listener = UnixListener::bind(folder.path().join(NAME))?;
            listener.set_nonblocking(true)?;
            return Ok(Self::Private(listener, folder));
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        Ok(Self::Loopback(listener))
    }

    /// What follows GDB's `target remote`, and LLDB's `process connect`.
    pub fn addresses(&self) -> io::Result<(String, String)> {
        Ok(match self {
            Self::Private(_, folder) => {
                let path = folder.path().join(NAME).display().to_string();
                (path.clone(), format!("unix-connect://{path}"))
            }
            Self::Loopback(listener) => {
                let address = listener.local_addr()?;
                (address.to_string(), format!("connect://{address}"))
            }
        })
    }

    /// Does not wait. Another user's connection is closed.
    pub fn admit(&self) -> Option<Box<dyn Socket>> {
        let user = rustix::process::geteuid();
        match self {
            Self::Private(listener, _) => {
                let (stream, _) = listener.accept().ok()?;
                let is_own = rustix::net::sockopt::socket_peercred(&stream).ok()?.uid == user;
                is_own.then(|| Box::new(stream) as _)
            }
            Self::Loopback(listener) => {
                let (stream, _) = listener.accept().ok()?;
                stream.set_nodelay(true).ok()?;
                (peer_user(&stream)? == user.as_raw()).then(|| Box::new(stream) as _)
            }
        }
    }
}
