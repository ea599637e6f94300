//! The process that debugs one rank's GPUs. The driver serves one program for each debugger.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rankscope_debug::Refusal;
use rankscope_inspect::Context;
use rankscope_observe::Observer;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::alarm;
use crate::debugger::Debugger;
use crate::driver::{Library, Program};
use crate::gpus::Gpus;
use crate::messages::{Channel, Notice, Order, Setup, function_reply};

/// Names a file, to which the rank is added, for every call to the driver.
const RECORD: &str = "RANKSCOPE_GPU_RECORD";

fn open(setup: Setup, memory: File) -> Result<Debugger, String> {
    let program = Program::new(setup.pid, memory, Library::open(&setup.library.0)?, setup.library.1);
    let log = std::env::var(RECORD).ok().and_then(|path| File::create(format!("{path}.{}", setup.rank)).ok());
    let driver = program.introduce(log)?;
    let context = Context::new(&setup.my_code, &[]);
    let observer =
        Box::leak(Box::new(Observer { context, prints: Vec::new(), job_started: setup.job_started }));
    Ok(Debugger::new(Gpus::new(observer, driver, program)))
}

/// Says whether the driver has woken us.
fn wait(mut woken: &UnixStream, channel: Option<&Channel>, patience: Duration) -> bool {
    let sockets = [Some(woken), channel.map(|it| &it.socket)];
    let mut all: Vec<_> = sockets.iter().flatten().map(|it| PollFd::new(it, PollFlags::IN)).collect();
    let _ = poll(&mut all, Timespec::try_from(patience).ok().as_ref());
    woken.read(&mut [0; 256]).is_ok()
}

fn serve(debugger: &mut Debugger, channel: &mut Channel, woken: &UnixStream) -> io::Result<()> {
    loop {
        while let Some(order) = channel.receive(Duration::ZERO)? {
            let answer = debugger.obey(order);
            debugger.notices.push(Notice::Answer(answer));
            debugger.notices.drain(..).try_for_each(|it| channel.send(&it))?;
        }
        if wait(woken, Some(channel), debugger.patience()) {
            debugger.take_events();
        }
        debugger.work();
        debugger.notices.drain(..).try_for_each(|it| channel.send(&it))?;
    }
}

fn run() -> io::Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let memory = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: plain system calls. The driver's children must not inherit the socket, nor print into the rank.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"rankscope-gpu".as_ptr());
        libc::dup2(2, 0);
        libc::dup2(2, 1);
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
    }
    let woken = alarm::install()?;
    let Some(Order::Introduce(setup)) = channel.receive(Duration::from_secs(60))? else { return Ok(()) };
    let mut debugger = match open(setup, memory) {
        Ok(debugger) => debugger,
        Err(why) => return channel.send(&Notice::Answer(Err(Refusal::Because(why)))),
    };
    channel.send(&Notice::Answer(Ok(function_reply(debugger.attaching_function))))?;
    // Whatever ends this, a bug of ours included, the rank is let go.
    let _ =
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| serve(&mut debugger, &mut channel, &woken)));
    drop(channel);
    while debugger.is_connected() {
        debugger.stand_by();
        if wait(&woken, None, debugger.patience()) {
            debugger.take_events();
        }
        debugger.work();
    }
    debugger.gpus.driver.finalize();
    Ok(())
}

/// Its standard input is the socket to the engine, and its standard output is the rank's memory.
pub fn main() -> i32 {
    i32::from(run().is_err())
}
