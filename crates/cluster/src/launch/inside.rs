//! `mpirun rankscope run ./app`: each rank becomes the program, and the first on a node starts the agent.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::{env, io};

use rankscope_control::Pid;
use rankscope_record::channel::{Connection, Descriptor};
use rankscope_record::message::{Header, Topic};

use super::{become_agent, become_job, fork, leave, run_unwatched};
use crate::agent::Form;
use crate::venue::Venue;
use crate::{Options, Reporter, socket};

fn pmi_descriptor() -> Option<i32> {
    env::var("PMI_FD").ok()?.parse().ok().filter(|&descriptor| descriptor >= 0)
}

fn hand_over_lifeline(agent: &str) -> Option<bool> {
    // SAFETY: no pointers; the call merely fails if the descriptor is not open.
    let copy = Descriptor::new(unsafe { libc::fcntl(pmi_descriptor()?, libc::F_DUPFD_CLOEXEC, 3) }.into())?;
    let header = Header { placement: super::placement(), ..Header::new(Topic::Lifeline) };
    Some(Connection::open(agent.as_bytes())?.send(&header, &[], &[Some(&copy)]))
}

/// The process that starts this node's ranks. Hydra's is at the other end of `PMI_FD`, however many
/// wrappers stand between.
fn node_launcher() -> Pid {
    // SAFETY: it is borrowed for one call, which merely fails if it is not open.
    let peer = pmi_descriptor()
        .and_then(|it| rustix::net::sockopt::socket_peercred(unsafe { BorrowedFd::borrow_raw(it) }).ok());
    Pid(peer.map(|peer| peer.pid).or(rustix::process::getppid()).map_or(0, |pid| pid.as_raw_nonzero().get()))
}

/// The same for all ranks of one launch on one node, and for no other.
fn agent_name() -> String {
    let mut hasher = DefaultHasher::new();
    let launch =
        ["PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR", "OMPI_MCA_ess_base_jobid", "PMI_PORT"].map(env::var_os);
    let step = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(env::var_os);
    (&launch, step).hash(&mut hasher);
    // An agent inside one container could not see into another, so each gets its own.
    ["/proc/self/ns/pid", "/proc/self/ns/user"].map(|path| std::fs::read_link(path).ok()).hash(&mut hasher);
    let is_named = launch.iter().any(Option::is_some)
        || super::placement().launcher == rankscope_record::placement::SLURM;
    if env::var_os("PMI_FD").is_some() || !is_named {
        let launcher = node_launcher();
        (launcher, launcher.stat().map(|stat| stat.start_time)).hash(&mut hasher);
    }
    format!("rankscope-{}-{:016x}", rustix::process::geteuid().as_raw(), hasher.finish())
}

/// Unless another process of this node has.
pub fn start_agent(
    name: &str,
    venue: Venue,
    options: &Options,
    reporter: impl Reporter,
) -> Result<(), String> {
    match socket::listen(name) {
        // By way of a second fork, so that the program does not find a child that it never started.
        Ok(listener) => match fork() {
            Ok(None) if matches!(fork(), Ok(None)) => {
                become_agent(listener, Form::Inside, venue, options, reporter)
            }
            Ok(None) => leave(0),
            // SAFETY: a null status is allowed.
            Ok(Some(child)) => drop(unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) }),
            Err(error) => return Err(format!("the agent cannot start: {error}")),
        },
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            // The winner is between its `bind` and its `listen` for an instant, unless it loses its core.
            let is_listening = || Connection::open(name.as_bytes()).is_some();
            let pause = |_| std::thread::sleep(std::time::Duration::from_millis(2));
            let has_waited = (0..100).take_while(|_| !is_listening()).map(pause).last().is_some();
            if has_waited && socket::is_foreign(name) {
                return Err("another user's process holds the name of the agent's socket".to_owned());
            }
        }
        Err(error) => return Err(format!("the agent cannot listen: {error}")),
    }
    Ok(())
}

pub fn run(options: &Options, probe: &Path, reporter: impl Reporter) -> ! {
    let name = agent_name() + super::name_suffix(options);
    if let Err(reason) = start_agent(&name, Venue::new(probe, None), options, reporter) {
        run_unwatched(options, &reason);
    }
    if let Some(status) = options.checkers.error_exitcode.filter(|_| super::placement().rank == 0) {
        super::gate::stand_in_front(&name, status);
    }
    hand_over_lifeline(&name);
    become_job(options, probe, &name)
}
