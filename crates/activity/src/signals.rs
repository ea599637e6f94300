//! Whether a signal could make a sleeping process run the program's code.

use rankscope_control::Pid;
use rankscope_inspect::Target;
use rankscope_inspect::ownership::libraries::is_among;

use rankscope_inspect::stack::PROBE_PREFIX;

use libc::*;

/// A process raises these itself, so none comes while all its threads sleep. The last two are glibc's own.
const OWN_DOING: [c_int; 11] =
    [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS, SIGPIPE, SIGXFSZ, 32, 33];
/// The probe catches these in any case, and keeps the program's handlers in a table.
const CAUGHT_BY_PROBE: [c_int; 8] = [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU, SIGUSR1, SIGUSR2, SIGALRM];

/// Their handlers print a backtrace or tidy up, and call no code of the program's.
const SELF_CONTAINED: &str = "libgfortran libifcore libifcoremt libucs libpsm2 libpsm3* libpsmx* libpsm_infinipath \
    libinfinipath libfabric libmpi libmpich libmpich_* libopen-pal";

/// `python` is the path of the interpreter's file, and whether the script may expect a Ctrl-C.
pub fn has_handler(thread: Pid, target: &Target, python: Option<(&str, bool)>) -> bool {
    let status = thread.fields("status");
    let Some((caught, ignored)) = status.signals("SigCgt").zip(status.signals("SigIgn")) else { return true };
    // A probe that is loaded but not at work keeps no table.
    let is_kept = CAUGHT_BY_PROBE.iter().all(|signal| (caught | ignored) >> (signal - 1) & 1 != 0);
    let table =
        is_kept.then(|| target.symbol("rankscope_handlers", |path| path.contains(PROBE_PREFIX))).flatten();
    let is_programs = |&signal: &c_int| {
        let is_listed = CAUGHT_BY_PROBE.contains(&signal);
        let handler =
            table.filter(|_| is_listed).and_then(|it| target.memory.word(it.wrapping_add(8 * signal as u64)));
        let module = handler.and_then(|it| target.module_at(it)).map(|it| it.path());
        match python {
            _ if handler == Some(0) => false,
            // Python always has one for this signal.
            Some((runtime, expects_it)) if module.is_none_or(|it| it == runtime) => {
                signal != SIGINT || expects_it
            }
            _ => !module.is_some_and(|it| is_among(SELF_CONTAINED, it)),
        }
    };
    (1..=64)
        .filter(|signal| caught >> (signal - 1) & 1 != 0 && !OWN_DOING.contains(signal))
        .any(|it| is_programs(&it))
}
