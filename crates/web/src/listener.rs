//! Where the page is served: a port on loopback, or a socket that only its owner can use.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The end on the user's own machine of a tunnel to a socket.
const TUNNEL_PORT: u16 = 7265;

#[derive(Clone, Debug)]
pub enum Address {
    /// 0 takes any that is free.
    Port(u16),
    Socket(PathBuf),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(port) => Ok(Self::Port(port)),
            Err(_) if text.contains('/') => {
                std::path::absolute(text).map(Self::Socket).map_err(|it| it.to_string())
            }
            Err(_) => Err(
                "give a port of this machine's loopback, such as 8000, or a path for a socket, such as ./web"
                    .into(),
            ),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WebError {
    #[error("cannot listen on port {0}: {1}\nhelp: name another, or give only --web for any that is free")]
    Port(u16, io::Error),
    #[error(
        "cannot make the socket {0}: {1}\nhelp: name a short path at which nothing is yet, in a folder of yours"
    )]
    Socket(PathBuf, io::Error),
    #[error("cannot start the web server: {0}")]
    Start(io::Error),
}

pub(crate) enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Listener {
    pub(crate) socket: Option<Socket>,
    pub(crate) token: String,
    address: Address,
}

fn new_token() -> io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// A debugger that was killed leaves its socket behind.
fn is_abandoned(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
        && UnixStream::connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self, WebError> {
        let token = new_token().map_err(WebError::Start)?;
        let (socket, address) = match address {
            Address::Port(port) => {
                let refused = |error| WebError::Port(*port, error);
                let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).map_err(refused)?;
                let port = socket.local_addr().map_err(refused)?.port();
                (Socket::Tcp(socket), Address::Port(port))
            }
            Address::Socket(path) => {
                let refused = |error| WebError::Socket(path.clone(), error);
                if is_abandoned(path) {
                    fs::remove_file(path).map_err(refused)?;
                }
                let socket = UnixListener::bind(path).map_err(refused)?;
                // Whoever connects before this still lacks the token.
                fs::set_permissions(path, Permissions::from_mode(0o600)).map_err(refused)?;
                (Socket::Unix(socket), address.clone())
            }
        };
        Ok(Self { socket: Some(socket), token, address })
    }

    /// What to do to see the page. `login` is how ssh reaches this machine, such as `me@node7`.
    pub fn directions(&self, login: &str) -> String {
        let (port, target, when) = match &self.address {
            Address::Port(port) => {
                (*port, format!("127.0.0.1:{port}"), "if your browser is on another machine, run there")
            }
            Address::Socket(path) => {
                (TUNNEL_PORT, path.display().to_string(), "on the machine of your browser, run")
            }
        };
        // Not `localhost`, which may first lead to the same port of IPv6, where another user could listen.
        let url = format!("http://127.0.0.1:{port}/?token={}", self.token);
        format!(
            "  {when}:\n    ssh -N -L {port}:{target} {login}\n  then open, and keep to yourself:\n    {url}\n"
        )
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Socket(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}
