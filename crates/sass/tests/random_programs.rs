//! Runs random programs with branches, loops, calls and guards on a small machine of its own, stops them some
//! time after one store, and holds all that the replay claims against what really happened.

use rankscope_sass::{Execution, Lane, Listing, Register};

const REGISTERS: u64 = 5;
const PREDICATES: u64 = 2;

struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.0 >> 33) % limit) as usize
    }
}

#[derive(Clone, Copy)]
enum Work {
    Set(usize, u32),
    Copy(usize, usize),
    Subtract(usize, usize, usize),
    Scale(usize, usize, usize),
    Index(usize),
    Load(usize),
    Compare(usize, usize, usize),
    Branch(usize),
    Call(usize),
    Return,
    Exit,
    Store(usize),
}

/// With its guard: a predicate and the value that it must have.
type Line = (Option<(usize, bool)>, Work);

fn text((guard, work): Line) -> String {
    let guard = guard.map(|(predicate, wanted)| format!("@{}P{predicate} ", if wanted { "" } else { "!" }));
    guard.unwrap_or_default()
        + &match work {
            Work::Set(to, value) => format!("MOV R{to}, {value:#x}"),
            Work::Copy(to, from) => format!("MOV R{to}, R{from}"),
            Work::Subtract(to, a, b) => format!("IADD3 R{to}, R{a}, -R{b}, 0x1"),
            Work::Scale(to, a, b) => format!("IMAD R{to}, R{a}, 0x3, R{b}"),
            Work::Index(to) => format!("S2R R{to}, SR_TID.X"),
            Work::Load(to) => format!("LDL R{to}, [0x10]"),
            Work::Compare(to, a, b) => format!("ISETP.LT.AND P{to}, PT, R{a}, R{b}, PT"),
            Work::Branch(to) => format!("BRA {:#x}", 16 * to),
            Work::Call(to) => format!("CALL.REL.NOINC {:#x}", 16 * to),
            Work::Return => "RET.REL.NODEC R20 0x0".into(),
            Work::Exit => "EXIT".into(),
            Work::Store(address) => format!("STS [R{address}+0x4], RZ"),
        }
}

/// A kernel and a function, and the index of the store.
fn program(random: &mut Random) -> (Vec<Line>, usize) {
    let (function, end) = (8 + random.below(16), 30);
    let mut line = |index: usize| {
        let [a, b, c] = [(); 3].map(|()| random.below(REGISTERS));
        let (start, length) = if index < function { (0, function) } else { (function, end - function) };
        let work = match random.below(16) {
            0 => Work::Set(a, b as u32),
            1 | 2 => Work::Copy(a, b),
            3 | 4 => Work::Subtract(a, b, c),
            5 | 6 => Work::Scale(a, b, c),
            7 => Work::Index(a),
            8 => Work::Load(a),
            9..=11 => Work::Compare(random.below(PREDICATES), b, c),
            12 if index < function => Work::Call(function),
            _ => Work::Branch(start + random.below(length as u64)),
        };
        let is_guarded = random.below(8) < if matches!(work, Work::Branch(_)) { 7 } else { 2 };
        (is_guarded.then(|| (random.below(PREDICATES), random.below(2) == 0)), work)
    };
    let mut lines: Vec<Line> = (0..end).map(&mut line).collect();
    let store = Some(random.below(end as u64 - 1)).filter(|&it| it != function - 1).unwrap_or(0);
    lines[store].1 = Work::Store(random.below(REGISTERS));
    (lines[function - 1], lines[end - 1]) = ((None, Work::Exit), (None, Work::Return));
    (lines, store)
}

#[derive(Default)]
struct Machine {
    next: usize,
    back: usize,
    thread: u32,
    registers: [u32; REGISTERS as usize],
    predicates: [bool; PREDICATES as usize],
    /// For each time that the store was reached, its address if its guard held.
    stores: Vec<Option<u32>>,
}

impl Machine {
    fn step(&mut self, lines: &[Line], random: &mut Random) {
        let ((guard, work), r) = (lines[self.next], &mut self.registers);
        let runs = guard.is_none_or(|(predicate, wanted)| self.predicates[predicate] == wanted);
        self.next += 1;
        match work {
            Work::Store(address) => self.stores.push(runs.then(|| r[address].wrapping_add(4))),
            _ if !runs => {}
            Work::Set(to, value) => r[to] = value,
            Work::Copy(to, from) => r[to] = r[from],
            Work::Subtract(to, a, b) => r[to] = r[a].wrapping_sub(r[b]).wrapping_add(1),
            Work::Scale(to, a, b) => r[to] = r[a].wrapping_mul(3).wrapping_add(r[b]),
            Work::Index(to) => r[to] = self.thread,
            Work::Load(to) => r[to] = random.below(1000) as u32,
            Work::Compare(to, a, b) => self.predicates[to] = (r[a] as i32) < r[b] as i32,
            Work::Branch(to) => self.next = to,
            Work::Call(to) => (self.back, self.next) = (self.next, to),
            Work::Return => self.next = self.back,
            Work::Exit => self.next -= 1,
        }
    }
}

impl Lane for Machine {
    fn pc(&self) -> u64 {
        16 * self.next as u64
    }

    fn number(&self) -> u32 {
        self.thread
    }

    fn register(&self, register: Register) -> Option<u32> {
        match register {
            Register::General(number) => self.registers.get(usize::from(number)).copied(),
            Register::Predicate(number) => self.predicates.get(usize::from(number)).map(|&it| it.into()),
            _ => None,
        }
    }

    fn thread_index(&self) -> [u32; 3] {
        [self.thread, 0, 0]
    }

    fn block_index(&self) -> [u32; 3] {
        [0; 3]
    }

    fn dimensions(&self) -> Option<([u32; 3], [u32; 3])> {
        None
    }

    fn constant(&self, _: u32, _: u32) -> Option<u32> {
        None
    }

    fn global(&self, _: u64) -> Option<u32> {
        None
    }
}

#[test]
fn nothing_that_is_claimed_is_wrong() {
    let (mut stored, mut recovered, mut misjudged) = (0, 0, 0);
    for seed in 0..6000 {
        let random = &mut Random(seed);
        let (lines, store) = program(random);
        let listed: String =
            lines.iter().enumerate().map(|(at, it)| format!("/*{:x}*/ {};\n", 16 * at, text(*it))).collect();
        let mut machine = Machine { thread: random.below(32) as u32, ..Machine::default() };
        machine.registers = machine.registers.map(|_| random.below(1000) as u32);
        (0..random.below(50)).for_each(|_| machine.step(&lines, random));

        let listing = Listing::parse(&listed, 90).unwrap();
        let replay = listing.replay(16 * store as u64, &machine);
        let last = machine.stores.last().copied().flatten();
        let context =
            || format!("seed {seed}, at {:#x}, {:?}, {replay:?}\n{listed}", machine.pc(), machine.stores);
        match replay.execution {
            Execution::Yes => {
                assert!(
                    last.is_some() && replay.address.is_none_or(|it| Some(it as u32) == last),
                    "{}",
                    context()
                );
                assert!(replay.repeats || machine.stores.len() == 1, "{}", context());
            }
            Execution::No => {
                assert!(replay.repeats || machine.stores.iter().all(Option::is_none), "{}", context())
            }
            // Registers can agree by chance, but an address that was used is never another.
            Execution::Evidently => {
                assert!(last.zip(replay.address).is_none_or(|(last, it)| it as u32 == last), "{}", context());
                misjudged += usize::from(last.is_none());
            }
            Execution::Perhaps => assert_eq!(replay.address, None, "{}", context()),
        }
        stored += usize::from(last.is_some());
        recovered += usize::from(last.is_some() && replay.address.is_some());
    }
    println!(
        "{stored} stores, {recovered} addresses recovered, {misjudged} lanes wrongly taken to have stored"
    );
    assert!(recovered * 4 > stored && misjudged * 50 < recovered);
}
