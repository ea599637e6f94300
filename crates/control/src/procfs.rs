//! What `/proc` says of a process.

mod memory;
mod system_call;

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use rankscope_inspect::maps::Maps;
use rankscope_inspect::{Context, Memory, Registers, Target};

use crate::partner::Partner;
pub use memory::LiveMemory;
pub(crate) use memory::read_directly;
pub use system_call::SystemCall;

/// A process or a thread, as our PID namespace numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(pub i32);

/// The fields of `/proc/PID/stat` that we use.
#[derive(Clone, Debug)]
pub struct Stat {
    pub name: String,
    pub state: char,
    pub parent: Pid,
    pub group: Pid,
    pub is_exiting: bool,
    /// Of the whole process, in its own code and in the kernel.
    pub processor_time: Duration,
    /// With the pid, this identifies the process.
    pub start_time: u64,
    /// As `waitpid` gives it, once the process is exiting.
    pub wait_status: Option<i32>,
}

/// Bytes, as `/proc/PID/io` counts them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Transfers {
    /// Through `read`, `write` and their like. `send` and `recv` do not count.
    pub by_calls: u64,
    /// With what has come from storage or gone there, as through a mapping.
    pub all: u64,
}

impl Transfers {
    fn parse(text: &str) -> Option<Self> {
        let mut sums = Self::default();
        for (name, value) in
            text.lines().filter_map(|line| line.split_once(": ")).filter(|it| !it.0.starts_with("sysc"))
        {
            let bytes: u64 = value.parse().ok()?;
            sums.all = sums.all.wrapping_add(bytes);
            sums.by_calls = sums.by_calls.wrapping_add(if name.ends_with("char") { bytes } else { 0 });
        }
        Some(sums)
    }
}

/// A file of `Name: value` lines, as it was at one moment.
#[derive(Default)]
pub struct Fields(String);

impl Fields {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    /// The letter of a thread's state, in `status`.
    pub fn state(&self) -> Option<char> {
        self.get("State")?.chars().next()
    }

    /// One of the sets of signals in `status`. Signal N is bit N - 1.
    pub fn signals(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.get(name)?, 16).ok()
    }

    pub fn has_signal(&self, name: &str, signal: i32) -> bool {
        (1..=64).contains(&signal) && self.signals(name).is_some_and(|set| set >> (signal - 1) & 1 != 0)
    }

    fn switches(&self) -> Option<u64> {
        self.number::<u64>("voluntary_ctxt_switches")?.checked_add(self.number("nonvoluntary_ctxt_switches")?)
    }
}

/// What the scheduler has counted for one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub running_ns: u64,
    waiting_ns: u64,
    pub turns: u64,
}

/// The variables with which a process began its program.
pub struct Environment(String);

impl Environment {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

/// What a thread is doing, as far as can be seen without stopping it.
pub enum Activity {
    Running,
    /// Only its program counter and stack pointer are known.
    Blocked(Registers),
}

impl Pid {
    pub fn own() -> Self {
        Self(std::process::id() as i32)
    }

    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    pub fn read(self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.path(name)).ok()?).into_owned())
    }

    pub fn stat(self) -> Option<Stat> {
        Self::parse_stat(&self.read("stat")?)
    }

    /// A file that would otherwise sum up the whole process.
    fn read_own(self, name: &str) -> Option<String> {
        self.read(&format!("task/{}/{name}", self.0))
    }

    /// Of this thread alone, and as exactly as the kernel has it.
    pub fn own_processor_time(self) -> Option<Duration> {
        let exact = self.schedule().map(|it| it.running_ns).filter(|&it| it != 0);
        exact
            .map(Duration::from_nanos)
            .or_else(|| Some(Self::parse_stat(&self.read_own("stat")?)?.processor_time))
    }

    /// Of the whole process.
    pub fn transfers(self) -> Option<Transfers> {
        Transfers::parse(&self.read("io")?)
    }

    /// Of this thread alone.
    pub fn own_transfers(self) -> Option<Transfers> {
        Transfers::parse(&self.read_own("io")?)
    }

    fn parse_stat(text: &str) -> Option<Stat> {
        const PF_EXITING: u64 = 4;
        const MILLISECONDS_PER_TICK: u64 = 10;
        // The name may contain anything, parentheses too.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        let number = |position: usize| fields.get(position - 3)?.parse::<u64>().ok();
        let is_exiting = number(9)? & PF_EXITING != 0;
        Some(Stat {
            name: name.to_owned(),
            state: rest.chars().next()?,
            parent: Pid(number(4)? as i32),
            group: Pid(number(5)? as i32),
            is_exiting,
            processor_time: Duration::from_millis(
                number(14)?.saturating_add(number(15)?).saturating_mul(MILLISECONDS_PER_TICK),
            ),
            start_time: number(22)?,
            wait_status: number(52).filter(|_| is_exiting).map(|status| status as i32),
        })
    }

    /// Empty if the file cannot be read.
    pub fn fields(self, name: &str) -> Fields {
        Fields(self.read(name).unwrap_or_default())
    }

    /// A line of `/proc/PID/status`.
    pub fn status(self, key: &str) -> Option<String> {
        self.fields("status").get(key).map(str::to_owned)
    }

    /// The process that this thread belongs to.
    pub fn process(self) -> Option<Pid> {
        self.fields("status").number("Tgid").map(Pid)
    }

    pub fn tracer(self) -> Option<Pid> {
        self.fields("status").number("TracerPid").filter(|&it| it != 0).map(Pid)
    }

    pub fn ignores(self, signal: i32) -> bool {
        self.fields("status").has_signal("SigIgn", signal)
    }

    /// Whether the process has a handler for `signal`, or ignores it.
    pub fn survives(self, signal: i32) -> bool {
        let status = self.fields("status");
        status.has_signal("SigCgt", signal) || status.has_signal("SigIgn", signal)
    }

    /// `None` too on a kernel that keeps no such statistics, where the file is missing or all zeros.
    pub fn schedule(self) -> Option<Schedule> {
        let text = self.read("schedstat")?;
        let mut numbers = text.split_ascii_whitespace().map_while(|word| word.parse().ok());
        let (running_ns, waiting_ns, turns) = (numbers.next()?, numbers.next()?, numbers.next()?);
        (running_ns | waiting_ns | turns != 0).then_some(Schedule { running_ns, waiting_ns, turns })
    }

    /// A number that stays the same for a sleeping thread only as long as it gets no turn on a core.
    pub fn turns(self) -> Option<u64> {
        let sum = |it: Schedule| it.running_ns.wrapping_add(it.waiting_ns).wrapping_add(it.turns);
        self.schedule().map(sum).or_else(|| self.fields("status").switches())
    }

    pub fn environment(self) -> Option<Environment> {
        self.read("environ").map(Environment)
    }

    /// For a process that may be in an `exec`, which empties the file or cuts a reading short. It takes
    /// 0.2 s to be sure that an environment is empty.
    pub fn settled_environment(self) -> Option<Environment> {
        let mut text = self.read("environ")?;
        for _ in 0..200 {
            if text.is_empty() {
                std::thread::sleep(Duration::from_millis(1));
            }
            let earlier = std::mem::replace(&mut text, self.read("environ")?);
            if !text.is_empty() && text == earlier {
                break;
            }
        }
        Some(Environment(text))
    }

    /// The main thread comes first.
    pub fn threads(self) -> Vec<Pid> {
        let mut threads: Vec<Pid> = numbers_in(self.path("task")).map(Pid).collect();
        threads.sort_by_key(|&thread| (thread != self, thread));
        threads
    }

    /// The main thread, unless that has left the others to work. It then has no memory, and cannot be traced.
    pub fn living_thread(self) -> Pid {
        let is_living = |thread: &Pid| thread.stat().is_some_and(|it| !it.is_exiting);
        Some(self).filter(is_living).or_else(|| self.threads().into_iter().find(is_living)).unwrap_or(self)
    }

    pub fn maps(self) -> Maps {
        Maps::parse(&self.read("maps").unwrap_or_default())
    }

    pub fn executable(self) -> Option<String> {
        if self.is_valgrind() {
            // It maps the program below all other files.
            return self.maps().all().iter().find(|it| it.is_file()).map(|it| it.path.clone());
        }
        let path = fs::read_link(self.path("exe")).ok()?;
        Some(path.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
    }

    /// Whether it is one of Valgrind's tools, which runs a program on a processor of its own making.
    pub fn is_valgrind(self) -> bool {
        let is_tool =
            |path: PathBuf| rankscope_record::checkers::is_valgrind_tool(path.as_os_str().as_encoded_bytes());
        fs::read_link(self.path("exe")).is_ok_and(is_tool)
    }

    /// By its name in `limits`; `None` if there is none.
    pub fn soft_limit(self, name: &str) -> Option<u64> {
        let limits = self.read("limits")?;
        limits.lines().find_map(|line| line.strip_prefix(name))?.split_ascii_whitespace().next()?.parse().ok()
    }

    /// The soft limit of the main thread's stack; `None` if there is none.
    pub fn stack_limit(self) -> Option<u64> {
        self.soft_limit("Max stack size")
    }

    pub fn activity(self) -> Option<Activity> {
        let text = self.read("syscall")?;
        let mut numbers = text
            .split_ascii_whitespace()
            .rev()
            .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        Some(match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(pc), Some(sp)) => Activity::Blocked(Registers::from_pc_and_sp(pc, sp)),
            _ => Activity::Running,
        })
    }

    /// `None` if the process is gone, or its memory may not be read.
    pub fn target(self, context: &Rc<Context>) -> Option<Target> {
        self.target_with(context, LiveMemory(self))
    }

    pub fn target_with(self, context: &Rc<Context>, memory: impl Memory + 'static) -> Option<Target> {
        let (maps, program) = (self.maps(), self.executable()?);
        Partner::of(self).inspect(|partner| partner.note_maps(&maps));
        // What a driver maps from its device cannot be read from outside, and a GPU's comes first.
        let readable =
            maps.all().iter().find(|it| it.readable && it.writable && !it.path.starts_with("/dev/"))?.start;
        (memory.read(readable, &mut [0]) == 1)
            .then(|| Target::new(context, Box::new(memory), maps, &program, Some(self.path("root"))))
    }

    /// The id by which the thread knows itself, which is another inside a container.
    pub fn own_id(self) -> i32 {
        let innermost = |ids: String| ids.split_ascii_whitespace().last()?.parse().ok();
        self.status("NSpid").and_then(innermost).unwrap_or(self.0)
    }

    /// The memory that other processes may have too.
    pub fn shared_memory(self) -> Option<Vec<Range<u64>>> {
        let shared = |line: &str| {
            let (range, rest) = line.split_once(' ')?;
            let (start, end) = range.split_once('-').filter(|_| rest.get(3..4) == Some("s"))?;
            Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
        };
        Some(self.read("maps").filter(|it| !it.is_empty())?.lines().filter_map(shared).collect())
    }

    /// Where a descriptor leads. This does not touch the file system, which may be what hangs.
    pub fn descriptor(self, number: i32) -> Option<String> {
        Some(fs::read_link(self.path(&format!("fd/{number}"))).ok()?.to_string_lossy().into_owned())
    }

    /// Those of `open`, such as `O_NONBLOCK`.
    pub fn descriptor_flags(self, number: i32) -> Option<i32> {
        i32::from_str_radix(self.fields(&format!("fdinfo/{number}")).get("flags")?, 8).ok()
    }

    pub fn descriptors(self) -> impl Iterator<Item = i32> {
        numbers_in(self.path("fd"))
    }
}

/// The size of this kernel's pages.
pub fn page_size() -> u64 {
    // SAFETY: no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// The features of this machine's processor, as the kernel names them.
pub fn cpu_flags() -> Option<String> {
    use std::io::BufRead;
    let lines = std::io::BufReader::new(fs::File::open("/proc/cpuinfo").ok()?).lines();
    lines.map_while(Result::ok).find(|line| line.starts_with(rankscope_inspect::instruction::FEATURES_LINE))
}

fn numbers_in(folder: PathBuf) -> impl Iterator<Item = i32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
}

/// Every process that we can see.
pub fn processes() -> impl Iterator<Item = Pid> {
    numbers_in("/proc".into()).map(Pid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_is_read_whole_although_its_process_calls_exec() {
        let again = r#"exec sh -c "$0" "$0""#;
        let mut child =
            std::process::Command::new("sh").args(["-c", again, again]).env("MARK", "here").spawn().unwrap();
        let pid = Pid(child.id() as i32);
        let has_mark = |it: Environment| it.get("MARK") == Some("here");
        let misses = (0..2000).filter(|_| !pid.settled_environment().is_some_and(has_mark)).count();
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(misses, 0);
    }
}
