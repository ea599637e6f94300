//! The system calls that a site may forbid.

use std::io;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_control::procfs::LiveMemory;
use rankscope_control::restriction::is_filtered;
use rankscope_control::sample::Sampler;
use rankscope_inspect::Memory;

use super::trial::{self, Mishap};
use super::{Answer, Grade, kernel_setting};

const PATIENCE: Duration = Duration::from_secs(10);

/// Gives a refusal in words, also where the kernel ends the caller for asking.
fn attempt(work: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    trial::apart(2 * PATIENCE, work).unwrap_or_else(|mishap: Mishap| Err(mishap.to_string()))
}

/// Our child looks at us. As between an agent and a rank, the tracer is no ancestor of the traced.
fn be_traced() -> Result<(), String> {
    if is_filtered(libc::SYS_ptrace) {
        return Err("a seccomp filter refuses it".to_owned());
    }
    let target = Pid::own();
    attempt(|| {
        let mut tracer = Tracer::default();
        let state = tracer.stop(&[target], PATIENCE).state(target).map_err(|error| error.to_string())?;
        let is_readable = LiveMemory(target).read(state.registers.sp(), &mut [0; 8]) == 8;
        if is_readable { Ok(()) } else { Err("a stopped process's memory cannot be read".to_owned()) }
    })
}

fn yama() -> Option<u8> {
    kernel_setting("yama/ptrace_scope")?.parse().ok()
}

fn with_remedy(answer: Answer) -> Answer {
    match yama() {
        Some(level @ 2..) => answer.ask(&format!(
            "kernel.yama.ptrace_scope is {level}, so I cannot debug my own jobs. Please set it to 1 or 0 on the \
             compute nodes."
        )),
        _ if is_filtered(libc::SYS_ptrace) || is_filtered(libc::SYS_process_vm_readv) => answer
            .fix("a seccomp filter is in force here; start a container with --cap-add=SYS_PTRACE")
            .ask("Please let jobs call ptrace and process_vm_readv, so that I can debug my own processes."),
        _ => answer.ask(
            "I cannot use ptrace on my own processes. Please allow it; SELinux's deny_ptrace or an AppArmor \
             profile may be the cause.",
        ),
    }
}

pub fn ptrace() -> Answer {
    // SAFETY: no pointers. As the probe does for its agent, this admits our children under Yama's level 1.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, Pid::own().0 as libc::c_ulong, 0, 0, 0) };
    match be_traced() {
        Ok(()) => Grade::Ok.because("`run` can stop a rank and read it"),
        Err(why) => with_remedy(Grade::Limited.because(format!("`run` must do without ptrace ({why})"))),
    }
}

pub fn attach() -> Answer {
    let Err(why) = be_traced() else {
        return Grade::Ok.because("`stacks` can stop a job that was started without rankscope");
    };
    let answer = Grade::Limited.because(format!("`stacks` cannot stop a running job ({why})"));
    if yama() != Some(1) {
        return with_remedy(answer);
    }
    answer
        .fix("start the job with `rankscope run`, or call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY) in the program")
        .ask("kernel.yama.ptrace_scope is 1, so I cannot attach to my own jobs. Please set it to 0 on the compute nodes.")
}

fn sample_ourselves() -> Result<(), String> {
    let sampler = Sampler::start(Pid::own()).ok_or("the kernel refuses perf events")?;
    let start = Instant::now();
    while sampler.take().is_none() {
        if start.elapsed() > PATIENCE {
            return Err("no sample arrives".to_owned());
        }
    }
    Ok(())
}

pub fn perf() -> Answer {
    let Err(why) = attempt(sample_ourselves) else {
        return Grade::Ok.because("a running rank can be sampled without a stop");
    };
    let answer =
        Grade::Limited.because(format!("the periodic report has no stacks of running ranks ({why})"));
    match kernel_setting("perf_event_paranoid").and_then(|it| it.parse::<i32>().ok()) {
        Some(level @ 3..) => answer.ask(&format!(
            "kernel.perf_event_paranoid is {level}. Please set it to 2, which lets users sample only their own \
             processes."
        )),
        Some(_) if is_filtered(libc::SYS_perf_event_open) => answer.ask("Please let jobs call perf_event_open; a seccomp filter is in force."),
        _ => answer.ask("Please let users sample their own processes with perf_event_open."),
    }
}

pub fn pidfd() -> Answer {
    let open = || rankscope_record::channel::Descriptor::of_this_process().map(drop);
    match attempt(|| open().ok_or_else(|| io::Error::last_os_error().to_string())) {
        Ok(()) => Grade::Ok.because("the kernel tells at once when a rank ends"),
        Err(why) => Grade::Limited
            .because(format!("ranks are polled, so a SIGKILL is noticed later ({why})"))
            .ask("Please let jobs call pidfd_open, which Linux has from 5.3 on."),
    }
}
