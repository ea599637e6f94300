//! Reads the files of massif, DHAT, cachegrind and callgrind, and sums their costs by source line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use rankscope_model::profile::{Line, Profile, Spread};
use rankscope_model::{Frame, Location, Owner, Rank, frame};

use crate::noise::has_own_affairs;
use crate::{Call, Namer, hex, number};

/// For one rank. Merging needs more than are shown, since the ranks' top lines differ.
const MOST_LINES: usize = 200;
const MOST_CALLS: usize = 256;
const MOST_EVENTS: usize = 64;

/// What one tool has measured, as costs with their stacks.
struct Costs {
    measure: &'static str,
    costs: Vec<(Vec<Call>, u64)>,
}

/// `0x10936A: main (m.c:22)` or `0x48417B4: malloc (in /lib/x.so)`.
fn call(text: &str) -> Call {
    let Some((address, rest)) = text.split_once(": ") else { return Call::default() };
    let (function, origin) = rest.strip_suffix(')').and_then(|it| it.rsplit_once(" (")).unwrap_or((rest, ""));
    let source = origin.rsplit_once(':').and_then(|(file, line)| Some((file.to_owned(), line.parse().ok()?)));
    let ((file, line), module) = (source.unzip(), origin.strip_prefix("in ").map(str::to_owned));
    let function = Some(function.to_owned()).filter(|it| it != "???");
    Call { address: hex(address), place: Location { file, line, function, module, ..Location::default() } }
}

/// The tree of the largest snapshot that has one. A node's children are indented by one more space.
fn massif(text: &str) -> Vec<Costs> {
    let size = |snapshot: &&str| crate::number_after(snapshot, "mem_heap_B=");
    let detailed =
        text.split("\nsnapshot=").filter(|it| it.contains("\nn") && !it.contains("heap_tree=empty"));
    let (mut costs, mut path) = (Vec::new(), Vec::new());
    for line in detailed.max_by_key(size).unwrap_or_default().lines() {
        let Some((children, rest)) = line.trim_start().strip_prefix('n').and_then(|it| it.split_once(": "))
        else {
            continue;
        };
        let (bytes, place) = rest.split_once(' ').unwrap_or((rest, ""));
        path.truncate((line.len() - line.trim_start().len()).min(MOST_CALLS));
        path.push(call(place));
        if children == "0" {
            costs.push((path[1..].to_vec(), number(bytes).unwrap_or(0)));
        }
    }
    vec![Costs { measure: "bytes at the peak", costs }]
}

fn dhat(text: &str) -> Vec<Costs> {
    #[derive(Default, serde::Deserialize)]
    #[serde(default)]
    struct Point {
        tb: u64,
        gb: u64,
        rb: u64,
        fs: Vec<usize>,
    }
    #[derive(serde::Deserialize)]
    struct File {
        pps: Vec<Point>,
        ftbl: Vec<String>,
    }
    let Ok(File { pps, ftbl }) = serde_json::from_str(text) else { return Vec::new() };
    let stack = |point: &Point| {
        point.fs.iter().take(MOST_CALLS).filter_map(|&it| Some(call(ftbl.get(it)?))).collect()
    };
    let of = |measure, amount: fn(&Point) -> u64| Costs {
        measure,
        costs: pps.iter().filter(|it| amount(it) > 0).map(|it| (stack(it), amount(it))).collect(),
    };
    vec![
        of("bytes allocated", |it| it.tb),
        of("bytes at the peak", |it| it.gb),
        of("bytes allocated and never read", |it| if it.rb == 0 { it.tb } else { 0 }),
    ]
}

/// Callgrind writes `(5) name` once, and `(5)` from then on.
fn expand<'a>(names: &mut HashMap<&'a str, &'a str>, text: &'a str) -> Option<String> {
    let name = match text.split_once(')').filter(|(id, _)| id.strip_prefix('(').and_then(number).is_some()) {
        Some((id, "")) => *names.get(id)?,
        Some((id, name)) => *names.entry(id).or_insert(name.trim_start()),
        None => text,
    };
    (name != "???").then(|| name.to_owned())
}

/// Cachegrind's format is a part of callgrind's. Only each line's own cost is taken, without its calls.
fn instructions(text: &str) -> Vec<Costs> {
    let ([mut modules, mut files, mut functions], mut events) = (<[HashMap<_, _>; 3]>::default(), Vec::new());
    let (mut place, mut home, mut line, mut positions, mut is_call) =
        (Location::default(), None, 0_u32, 1, false);
    let mut sums = BTreeMap::<Location, Vec<u64>>::new();
    for row in text.lines() {
        if row.starts_with(|it: char| it.is_ascii_digit() || "+-*".contains(it)) {
            let mut words = row.split_ascii_whitespace().skip(positions - 1);
            let position = words.next().unwrap_or("*");
            let amount = position.trim_start_matches(['+', '-']).parse().unwrap_or(0);
            line = match position.as_bytes()[0] {
                b'+' | b'*' => line.saturating_add(amount),
                b'-' => line.saturating_sub(amount),
                _ => amount,
            };
            if !std::mem::take(&mut is_call) {
                place.line = Some(line).filter(|&it| it != 0);
                let sum = sums.entry(place.clone()).or_insert_with(|| vec![0; events.len()]);
                sum.iter_mut()
                    .zip(words)
                    .for_each(|(sum, it)| *sum = sum.saturating_add(it.parse().unwrap_or(0)));
            }
            continue;
        }
        match row.split_once(['=', ':']).unwrap_or_default() {
            ("events", names) => events = names.split_ascii_whitespace().take(MOST_EVENTS).collect(),
            ("positions", names) => positions = names.split_ascii_whitespace().count().max(1),
            ("ob", name) => place.module = expand(&mut modules, name),
            ("fl", name) => {
                home = expand(&mut files, name);
                place.file = home.clone();
            }
            ("fi" | "fe", name) => place.file = expand(&mut files, name),
            ("fn", name) => {
                // Callgrind marks the levels of a recursion with an apostrophe.
                place.function =
                    expand(&mut functions, name).and_then(|it| Some(it.split('\'').next()?.to_owned()));
                place.file = home.clone();
            }
            ("cob", name) => _ = expand(&mut modules, name),
            ("cfi" | "cfl" | "jfi", name) => _ = expand(&mut files, name),
            ("cfn" | "jfn", name) => _ = expand(&mut functions, name),
            ("calls", _) => is_call = true,
            _ => {}
        }
    }
    let measures: [(_, &[&str]); 3] = [
        ("instructions", &["Ir"]),
        ("misses of the first-level data cache", &["D1mr", "D1mw"]),
        ("misses of the last-level cache by data", &["DLmr", "DLmw"]),
    ];
    let of = |(measure, wanted): (_, &[&str])| {
        let cost = |(place, sums): (&Location, &Vec<u64>)| {
            let amounts = events.iter().zip(sums).filter(|(event, _)| wanted.contains(event));
            let amount = amounts.fold(0_u64, |total, (_, amount)| total.saturating_add(*amount));
            (amount > 0).then(|| (vec![Call { address: None, place: place.clone() }], amount))
        };
        events.contains(&wanted[0]).then(|| Costs { measure, costs: sums.iter().filter_map(cost).collect() })
    };
    measures.into_iter().filter_map(of).collect()
}

/// The user's line, or else a function. What MPI does, and its polling, goes to none.
fn charged(frames: &[Frame]) -> Option<Location> {
    let frame = match frames {
        [only] => Some(only).filter(|it| !has_own_affairs(it))?,
        _ => frame::user_frame(frames).map(|index| &frames[index]).or_else(|| {
            frames.iter().find(|it| it.owner == Owner::Library && !frames.iter().any(has_own_affairs))
        })?,
    };
    let Location { file, line, function, module, .. } = frame.location.clone();
    // Cachegrind names no binaries, and the C library's sources have relative paths.
    let is_whole = |file: &String| module.is_some() || file.starts_with('/');
    Some(match line.is_some() && file.as_ref().is_some_and(is_whole) && frame.owner != Owner::Runtime {
        // The binary's age tells whether the source may be shown.
        true => Location { file, line, function, module, ..Location::default() },
        false => Location { function: Some(function?), module, ..Location::default() },
    })
}

/// The profiles in one process's file, or none if it is not of the `tool`'s format.
pub fn read(tool: &str, path: &str, text: &str, rank: Rank, namer: &Namer) -> Vec<Profile> {
    let all = match tool {
        "massif" => massif(text),
        "dhat" => dhat(text),
        _ => instructions(text),
    };
    let profile = |Costs { measure, costs }| {
        let (mut total, mut sums) = (0_u64, BTreeMap::<Location, u64>::new());
        for (calls, amount) in costs {
            total = total.saturating_add(amount);
            if let Some(place) = charged(&namer.frames(&calls)) {
                let sum = sums.entry(place).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
        let line = |(location, amount)| Line { location, spread: Spread::of(rank, amount) };
        let mut lines: Vec<Line> = sums.into_iter().map(line).collect();
        lines.sort_by_key(|line| Reverse(line.spread.sum));
        lines.truncate(MOST_LINES);
        Profile {
            tool: tool.to_owned(),
            measure: measure.to_owned(),
            is_bytes: measure.starts_with("bytes"),
            ranks: rank.into(),
            total: Spread::of(rank, total),
            lines,
            files: [path.to_owned()].into(),
        }
    };
    all.into_iter().map(profile).collect()
}
