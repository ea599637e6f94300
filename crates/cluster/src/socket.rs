//! The agent's end of the messages from probes.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rankscope_control::Pid;
use rankscope_record::message::{Answer, Header, MAGIC, TEXT_LIMIT, Topic};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// An abstract socket leaves no file behind, and only one process can bind a name.
pub fn listen(name: &str) -> io::Result<OwnedFd> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    net::listen(&socket, 4096)?;
    Ok(socket)
}

/// Whether another user listens under this name. Anyone may bind any abstract name.
pub fn is_foreign(name: &str) -> bool {
    let listener = || {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::sockopt::socket_peercred(&socket)
    };
    listener().is_ok_and(|peer| peer.uid != rustix::process::geteuid())
}

/// A connection from a process of our own user. Dropping it lets a waiting process go on.
pub struct Caller {
    pub socket: OwnedFd,
    pub pid: Pid,
}

pub struct Message {
    pub topic: Topic,
    pub header: Header,
    pub texts: [String; 3],
    pub descriptors: Vec<OwnedFd>,
}

pub enum Received {
    NotYet,
    Nothing,
    Message(Message),
}

pub fn accept(listener: impl AsFd) -> Option<Caller> {
    loop {
        let socket = net::accept_with(&listener, FLAGS).ok()?;
        if let Some(peer) =
            net::sockopt::socket_peercred(&socket).ok().filter(|it| it.uid == rustix::process::geteuid())
        {
            return Some(Caller { socket, pid: Pid(peer.pid.as_raw_nonzero().get()) });
        }
    }
}

impl Caller {
    pub fn receive(&self) -> Received {
        let mut bytes = vec![0; size_of::<Header>() + TEXT_LIMIT];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(4))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = match net::recvmsg(
            &self.socket,
            &mut [IoSliceMut::new(&mut bytes)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        ) {
            Ok(received) => received.bytes,
            Err(rustix::io::Errno::AGAIN) => return Received::NotYet,
            Err(_) => return Received::Nothing,
        };
        let rights = control
            .drain()
            .filter_map(|it| if let RecvAncillaryMessage::ScmRights(all) = it { Some(all) } else { None });
        let descriptors = rights.flatten().collect();
        let Some((header, text)) = bytes[..length].split_at_checked(size_of::<Header>()) else {
            return Received::Nothing;
        };
        let header: Header = bytemuck::pod_read_unaligned(header);
        let mut texts = text.split(|&byte| byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
        let texts = std::array::from_fn(|_| texts.next().unwrap_or_default());
        let topic = Topic::from_number(header.topic).filter(|_| header.magic == MAGIC);
        topic.map_or(Received::Nothing, |topic| {
            Received::Message(Message { topic, header, texts, descriptors })
        })
    }

    pub fn answer(&self, answer: Answer) {
        // A failure means that the caller is gone, or has stopped waiting.
        let _ = net::send(&self.socket, &[answer as u8], SendFlags::NOSIGNAL);
    }
}
