//! Lets the driver's thread wake the helper's, which waits on sockets.

use std::ffi::c_void;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

static ALARM: OnceLock<UnixStream> = OnceLock::new();

/// Gives the socket that [`wake`] makes readable.
pub fn install() -> io::Result<UnixStream> {
    let (woken, alarm) = UnixStream::pair()?;
    woken.set_nonblocking(true).and(alarm.set_nonblocking(true))?;
    ALARM.get_or_init(|| alarm);
    Ok(woken)
}

pub extern "C" fn wake(_: *mut c_void) {
    let _ = ALARM.get().map(|mut alarm| alarm.write(&[0]));
}
