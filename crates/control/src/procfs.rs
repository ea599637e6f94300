//! What `/proc` says of a process.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use rankscope_inspect::maps::Maps;
use rankscope_inspect::registers::SYSTEM_CALL_ARGUMENTS;
use rankscope_inspect::{Context, Memory, Registers, Target};

use crate::partner::Partner;
use crate::restriction;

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

/// What a thread is doing, as far as can be seen without stopping it.
pub enum Activity {
    Running,
    /// Only its program counter and stack pointer are known.
    Blocked(Registers),
}

impl Pid {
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
        let exact =
            self.read("schedstat").and_then(|it| it.split(' ').next()?.parse().ok()).filter(|&it| it != 0);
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

    /// A line of `/proc/PID/status`.
    pub fn status(self, key: &str) -> Option<String> {
        self.read("status")?
            .lines()
            .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
    }

    fn has_in_mask(self, key: &str, signal: i32) -> bool {
        let mask = self.status(key).and_then(|text| u64::from_str_radix(&text, 16).ok());
        (1..=64).contains(&signal) && mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
    }

    pub fn ignores(self, signal: i32) -> bool {
        self.has_in_mask("SigIgn", signal)
    }

    /// Whether the process has a handler for `signal`, or ignores it.
    pub fn survives(self, signal: i32) -> bool {
        self.has_in_mask("SigCgt", signal) || self.ignores(signal)
    }

    /// The main thread comes first.
    pub fn threads(self) -> Vec<Pid> {
        let entries = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        let mut threads: Vec<Pid> =
            entries.filter_map(|it| Some(Pid(it.file_name().to_str()?.parse().ok()?))).collect();
        threads.sort_by_key(|&thread| (thread != self, thread));
        threads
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

    /// The soft limit of the main thread's stack; `None` if there is none.
    pub fn stack_limit(self) -> Option<u64> {
        let limits = self.read("limits")?;
        limits
            .lines()
            .find_map(|line| line.strip_prefix("Max stack size"))?
            .split_ascii_whitespace()
            .next()?
            .parse()
            .ok()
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
}

pub struct LiveMemory(pub Pid);

/// `None` if we are not allowed to.
pub(crate) fn read_directly(thread: Pid, address: u64, buffer: &mut [u8]) -> Option<usize> {
    if restriction::is_filtered(libc::SYS_process_vm_readv) {
        return None;
    }
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` spans exactly `buffer`; the kernel checks `remote` against the target.
    let length = unsafe { libc::process_vm_readv(thread.0, &local, 1, &remote, 1, 0) };
    let error = std::io::Error::last_os_error().raw_os_error();
    (length >= 0 || !matches!(error, Some(libc::EPERM | libc::EACCES | libc::ENOSYS)))
        .then_some(length.max(0) as usize)
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = read_directly(self.0, address, buffer);
        length.or_else(|| Some(Partner::of(self.0)?.read(address, buffer))).unwrap_or(0)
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

/// Where a thread that is not running has entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Negative after a fault or an interrupt, and then there are no arguments.
    pub number: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl SystemCall {
    /// After a stop such a call returns what it has done so far, and the program goes on.
    pub fn may_be_cut_short(&self) -> bool {
        use libc::*;
        [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendfile, SYS_splice, SYS_recvfrom, SYS_recvmsg]
            .contains(&self.number)
    }

    /// The call that a signal has interrupted, from the registers that its handler got.
    pub fn interrupted(memory: &LiveMemory, registers: &Registers) -> Option<Self> {
        let (number, pc) = crate::arch::interrupted_call(memory, registers)?;
        Some(Self {
            number,
            arguments: SYSTEM_CALL_ARGUMENTS.map(|it| registers.get(it).unwrap_or(0)),
            sp: registers.sp(),
            pc,
        })
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers::from_pc_and_sp(self.pc, self.sp);
        // `vfork` keeps its return address in one of these.
        for (number, value) in
            SYSTEM_CALL_ARGUMENTS.into_iter().zip(self.arguments).filter(|_| self.number >= 0)
        {
            registers.set(number, Some(value));
        }
        registers
    }
}

impl Pid {
    /// `None` while the thread runs or waits for a core, and where we may not know.
    pub fn system_call(self) -> Option<SystemCall> {
        self.read("syscall")
            .map_or_else(|| crate::recall::wait_of(self), |text| Self::parse_system_call(&text))
    }

    /// As `system_call`, but only on the kernel's present word.
    pub fn current_system_call(self) -> Option<SystemCall> {
        Self::parse_system_call(&self.read("syscall")?)
    }

    fn parse_system_call(text: &str) -> Option<SystemCall> {
        let mut words = text.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let numbers: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = numbers.split_last_chunk()?;
        (pc != 0).then(|| SystemCall { number, arguments: arguments.try_into().unwrap_or_default(), sp, pc })
    }

    /// A number that stays the same for a sleeping thread only as long as it gets no turn on a core.
    pub fn turns(self) -> Option<u64> {
        fn sum<'a>(mut numbers: impl Iterator<Item = &'a str>) -> Option<u64> {
            numbers.try_fold(0_u64, |sum, word| Some(sum.wrapping_add(word.trim().parse().ok()?)))
        }
        // The shorter file is missing, or all zeros, on a kernel that keeps no such statistics.
        let cheap = self.read("schedstat").and_then(|text| sum(text.split_ascii_whitespace()));
        cheap.filter(|&it| it != 0).or_else(|| {
            let status = self.read("status")?;
            sum(status.lines().filter_map(|line| Some(line.split_once("ctxt_switches:")?.1)))
        })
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

    pub fn descriptors(self) -> impl Iterator<Item = i32> {
        numbers_in(self.path("fd"))
    }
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
