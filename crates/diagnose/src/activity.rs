//! What a thread does, in words.

use rankscope_model::activity::{
    Action, Activity, Channel, Doing, Holder, Loop, Medium, Needs, Primitive, Process, Wait,
};
use rankscope_model::units::Millis;
use rankscope_model::{Finding, Kind, frame};

use crate::finding::{callee, relate, user_location};

fn list(items: impl Iterator<Item = String>) -> String {
    let mut items: Vec<String> = items.collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}

fn processes(all: &[Process]) -> String {
    list(all.iter().map(|it| format!("`{}` (pid {})", it.name, it.pid)))
}

/// The function that the user's line called, if the user may know it.
fn called(activity: &Activity) -> Option<&str> {
    let name = callee(&activity.frames)?.function();
    Some(name).filter(|name| !name.starts_with(['_', '<']) && !name.starts_with("Py") && name.len() < 60)
}

fn thread(activity: &Activity, tid: i32) -> String {
    if tid == activity.pid { "the main thread".to_owned() } else { format!("thread {tid}") }
}

fn awaited(activity: &Activity, wait: &Wait) -> String {
    let named = |noun: &str| match &wait.name {
        Some(name) => format!("the {noun} {name}"),
        None => format!("{} {noun}", if noun.starts_with(['a', 'O']) { "an" } else { "a" }),
    };
    let name_or = |otherwise: &str| wait.name.clone().unwrap_or(otherwise.to_owned());
    match wait.primitive {
        Primitive::Mutex => format!("for {}", named("mutex")),
        Primitive::ReadLock => format!("to read under {}", named("read-write lock")),
        Primitive::WriteLock => format!("to write under {}", named("read-write lock")),
        Primitive::SpinLock => format!("for {}", named("spin lock")),
        Primitive::Condition => format!("on {}", named("condition variable")),
        Primitive::Barrier => format!("at {}", named("barrier")),
        Primitive::Semaphore => format!("on {}", named("semaphore")),
        Primitive::ThreadEnd => match wait.holder {
            Holder::Thread(tid) => format!("for {} to end", thread(activity, tid)),
            _ => "for another thread to end".to_owned(),
        },
        Primitive::Once => format!("for the one-time initialisation under {}", name_or("a once flag")),
        Primitive::StaticInitialiser => format!("for the initialisation of {}", named("static variable")),
        Primitive::Future => format!("for {}", named("future")),
        Primitive::Latch => format!("on {}", named("latch")),
        Primitive::Atomic => format!("for a change of {}", named("atomic")),
        Primitive::Stream => format!("for the C library's lock on {}", name_or("a FILE")),
        Primitive::Allocator => "for the lock of malloc".to_owned(),
        Primitive::Loader => "for the dynamic loader's lock".to_owned(),
        Primitive::CLibrary => "for a lock inside the C library".to_owned(),
        Primitive::FortranUnit => "for the lock of a Fortran I/O unit".to_owned(),
        Primitive::OpenMpLock => format!("for {}", named("OpenMP lock")),
        Primitive::Critical => format!("to enter {}", named("OpenMP critical section")),
        Primitive::OpenMpBarrier => "at an OpenMP barrier".to_owned(),
        Primitive::Work => "for work".to_owned(),
        Primitive::Gil => "for Python's GIL".to_owned(),
        Primitive::ScriptLock => format!("for {}", named("lock")),
        Primitive::Other => {
            wait.name.as_ref().map_or("for another thread".to_owned(), |it| format!("on {it}"))
        }
    }
}

fn waiting(activity: &Activity, wait: &Wait) -> String {
    let holder = match &wait.holder {
        _ if wait.primitive == Primitive::ThreadEnd => String::new(),
        Holder::Unknown => String::new(),
        Holder::Thread(tid) if *tid == activity.tid => ", which it holds itself".to_owned(),
        Holder::Thread(tid) => format!(", which {} holds", thread(activity, *tid)),
        Holder::Gone(tid) => format!(", whose holder, thread {tid}, has exited"),
        Holder::Process(process) => format!(", which {} holds", processes(std::slice::from_ref(process))),
    };
    let is_vague = wait.name.is_none()
        && matches!(wait.primitive, Primitive::Other | Primitive::Condition | Primitive::CLibrary);
    let call = called(activity).filter(|_| is_vague).map(|it| format!(" in {it}")).unwrap_or_default();
    format!(
        "waits {}{call}{}{holder}",
        awaited(activity, wait),
        if wait.is_timed { " with a timeout" } else { "" }
    )
}

fn channel(channel: &Channel) -> String {
    let name = &channel.name;
    let thing = match channel.medium {
        Medium::File => format!("the file {name}"),
        Medium::NamedPipe => format!("the named pipe {name}"),
        Medium::Pipe => "a pipe".to_owned(),
        Medium::Socket => format!("a socket {name}").trim_end().to_owned(),
        Medium::Terminal => format!("the terminal {name}"),
        Medium::Other => format!("descriptor {} ({name})", channel.descriptor.unwrap_or(-1)),
    };
    match channel.descriptor.and_then(|it| ["input", "output", "error"].get(usize::try_from(it).ok()?)) {
        Some(stream) => format!("standard {stream} ({thing})"),
        None => thing,
    }
}

fn blocked(action: Action, on: &Channel) -> String {
    let verb = match action {
        Action::OpeningToRead | Action::OpeningToWrite => "opening",
        Action::Reading => "reading from",
        Action::Writing => "writing to",
        Action::Accepting => "waiting for a connection to",
        Action::Connecting => "connecting",
        Action::Locking => "waiting for a lock on",
        Action::Using => "using",
    };
    let holder = on.others.as_deref().filter(|it| action == Action::Locking && !it.is_empty());
    let holder = holder.map(|it| format!(", which {} holds", processes(it))).unwrap_or_default();
    format!("is blocked {verb} {}{holder}", channel(on))
}

fn doing(activity: &Activity) -> String {
    match &activity.doing {
        Doing::Running => match called(activity) {
            Some(function) => format!("is running in {function}"),
            None => "is running".to_owned(),
        },
        Doing::Unknown => "is blocked in the kernel".to_owned(),
        Doing::Ended => "has ended".to_owned(),
        Doing::Stopped { debugger: None } => "is stopped by a signal".to_owned(),
        Doing::Stopped { debugger: Some(it) } => {
            format!("is stopped by a debugger, {}", processes(std::slice::from_ref(it)))
        }
        Doing::Frozen => "is suspended, with its control group".to_owned(),
        Doing::Waiting(wait) => waiting(activity, wait),
        Doing::Blocked(action, on) => blocked(*action, on),
        Doing::Polling { channels, count } => {
            let more = count.checked_sub(channels.len()).filter(|&it| it > 0).map(|it| format!("{it} more"));
            format!("is blocked polling {}", list(channels.iter().map(channel).chain(more)))
        }
        Doing::Sleeping(Some(ms @ 1..)) => format!("is sleeping for {}", Millis(*ms)),
        Doing::Sleeping(_) => "is sleeping".to_owned(),
        Doing::AwaitingSignal => "waits for a signal".to_owned(),
        Doing::AwaitingChild(children) if children.is_empty() => "waits for a child process".to_owned(),
        Doing::AwaitingChild(children) => format!("waits for its child process {}", processes(children)),
        Doing::AwaitingPage => "waits for a page of its memory to be read".to_owned(),
        Doing::InSystemCall(name) => format!("is blocked in the system call {name}"),
    }
}

/// The parent of a `vfork` cannot be interrupted either.
fn is_held_by_io(activity: &Activity) -> bool {
    activity.is_uninterruptible && !matches!(activity.doing, Doing::AwaitingChild(_))
}

/// Follows "rank 7" or "thread 12": "is blocked opening the named pipe monitor.fifo", "waits for the
/// mutex log_lock, which thread 13 holds", "is looping".
pub fn predicate(activity: &Activity) -> String {
    let what = if activity.looping.is_some() { "is looping".to_owned() } else { doing(activity) };
    match (is_held_by_io(activity), activity.is_in_handler) {
        _ if activity.pauses_in_loop.is_some() && !activity.is_in_handler => format!("{what}, inside a loop"),
        (true, _) => format!("{what}, in uninterruptible I/O"),
        (_, true) => format!("{what}, inside a signal handler"),
        _ => what,
    }
}

fn explain_loop(finding: &mut Finding, activity: &Activity, looping: &Loop) {
    let bare = activity.frames.first().map(|it| &it.location).filter(|it| it.line.is_none());
    let which = match (&looping.lines, bare) {
        (_, Some(place)) => format!("a loop at {place}, which has no debug info,"),
        (Some(lines), _) if lines.start() < lines.end() => {
            format!("the loop of lines {}-{}", lines.start(), lines.end())
        }
        _ => "this loop".to_owned(),
    };
    let (samples, time) = (looping.samples, Millis(looping.watched_ms));
    finding
        .evidence
        .push(format!("it kept going round {which} while it was watched ({samples} samples in {time})"));
    if !looping.changing.is_empty() {
        let changes = looping.changing.iter().map(|it| match it.from.len() + it.to.len() {
            ..=60 => format!("{} ({} to {})", it.name, it.from, it.to),
            _ => it.name.clone(),
        });
        finding.evidence.push(format!("still changing: {}", list(changes)));
    }
    if !looping.unchanged.is_empty() {
        let values = looping.unchanged.iter().map(|it| format!("{} = {}", it.name, it.value));
        finding.evidence.push(format!("not changing: {}", list(values)));
    }
    if !matches!(activity.doing, Doing::Running | Doing::Unknown) {
        finding.evidence.push(format!("within the loop it {}", doing(activity)));
    }
    relate(finding, "mostly at", looping.mostly_at.clone());
    let is_nan = |value: &str| value.trim_start_matches('-').eq_ignore_ascii_case("nan");
    if let Some(variable) = looping.unchanged.iter().find(|it| is_nan(&it.value)) {
        finding.advice.push(format!("{} is NaN, with which every comparison but != is false", variable.name));
    }
}

fn other_end(action: Action, on: &Channel) -> Option<String> {
    let verb = if action == Action::Writing { "reading" } else { "writing" };
    Some(match (action, on.medium, on.others.as_deref()) {
        (Action::OpeningToWrite, Medium::NamedPipe, _) => {
            "opening a named pipe to write waits for a reader, and none has opened it".to_owned()
        }
        (Action::OpeningToRead, Medium::NamedPipe, _) => {
            "opening a named pipe to read waits for a writer, and none has opened it".to_owned()
        }
        (_, Medium::Pipe | Medium::NamedPipe, Some(others @ [_, ..])) => {
            let state = if action == Action::Writing { "full" } else { "empty" };
            format!("the pipe is {state}; its other end is open for {verb} in {}", processes(others))
        }
        (_, Medium::Socket, Some(others @ [_, ..])) => {
            format!("the socket's other end belongs to {}", processes(others))
        }
        _ => return None,
    })
}

fn advice(activity: &Activity, kind: Kind) -> Option<&'static str> {
    let is_own = |wait: &Wait| wait.holder == Holder::Thread(activity.tid);
    Some(match &activity.doing {
        _ if is_held_by_io(activity) => {
            "a file system or a device does not answer: look at this node's mounts and kernel log"
        }
        Doing::Stopped { debugger: None } => {
            "something sent it SIGSTOP or SIGTSTP, or it used the terminal from the background; SIGCONT lets it go on"
        }
        Doing::Waiting(wait)
            if activity.is_in_handler
                && (is_own(wait) || matches!(wait.primitive, Primitive::Allocator | Primitive::CLibrary)) =>
        {
            "a signal handler must not take locks, allocate or use stdio: the code that it interrupted may hold the lock"
        }
        Doing::Waiting(wait) if wait.primitive == Primitive::FortranUnit && is_own(wait) => {
            "this is recursive I/O: a function that is called from an I/O statement uses the same unit; call it before the statement"
        }
        Doing::Waiting(Wait { holder: Holder::Gone(_), .. }) => {
            "look for a path on which a thread ends, or the process forks, while the lock is held"
        }
        Doing::Waiting(wait) if wait.primitive == Primitive::Gil => {
            "native code must release the GIL before it waits for a lock or a thread"
        }
        Doing::Waiting(wait) if kind == Kind::Deadlock => match wait.primitive {
            Primitive::Mutex | Primitive::ScriptLock if is_own(wait) => {
                "look for a path that does not release the lock, or a call that takes it again"
            }
            Primitive::Mutex
            | Primitive::ScriptLock
            | Primitive::OpenMpLock
            | Primitive::SpinLock
            | Primitive::ReadLock
            | Primitive::WriteLock => {
                "take locks in the same order in all threads, release them on every path, and hold none while waiting for another thread or rank"
            }
            Primitive::Condition => {
                "no thread is left to signal it: look for a signal that came before the wait, or a thread that ended early"
            }
            Primitive::Barrier | Primitive::OpenMpBarrier | Primitive::Latch => {
                "every thread that it counts on must come to it"
            }
            _ => return None,
        },
        Doing::Blocked(Action::Reading, Channel { descriptor: Some(0), .. }) => {
            "nothing comes on its standard input: redirect that from a file, and mind that launchers give it only to rank 0"
        }
        _ => return None,
    })
}

/// Makes the thread the finding's subject: its place, source, variables, evidence and advice.
pub fn explain(finding: &mut Finding, activity: &Activity) {
    let frames = &activity.frames;
    (finding.location, finding.frames) = (user_location(frames), frames.clone());
    (finding.source, finding.variables) = (activity.source.clone(), activity.variables.clone());
    match (&activity.looping, &activity.doing) {
        (Some(looping), _) => explain_loop(finding, activity, looping),
        (None, Doing::Blocked(action, on)) => finding.evidence.extend(other_end(*action, on)),
        _ => {}
    }
    relate(finding, "inside the loop", activity.pauses_in_loop.clone());
    if let Some(interrupted) = frames.iter().position(|it| it.interrupted).filter(|_| activity.is_in_handler)
    {
        relate(finding, "interrupted by the signal", user_location(&frames[interrupted..]));
    }
    if frame::user_frame(frames).is_some_and(|index| frames[index].guessed) {
        finding
            .evidence
            .push("this line is inferred from an incomplete stack, so it is not certain".to_owned());
    }
    if activity.needs == Needs::AnyThreadOrSignal {
        finding
            .evidence
            .push("the program handles a signal, and its handler could still end this wait".to_owned());
    }
    finding.evidence.extend(activity.caveats.iter().cloned());
    finding.advice.extend(advice(activity, finding.kind).map(str::to_owned));
}
