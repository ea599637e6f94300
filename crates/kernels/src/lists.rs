//! Tables of what is on the GPUs, with threads and blocks merged as ranks are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use rankscope_cuda::code::JOIN;
use rankscope_cuda::indices::position;
use rankscope_debug::{Answer, GpuList, Refusal, Reply, Table};
use rankscope_model::Location;
use rankscope_model::gpu::Dim;
use rankscope_model::units::file_name;

use crate::driver::{LANES, Warp};
use crate::gpus::{Gpus, Who};
use crate::places;
use crate::view::NO_KERNEL;

const MOST_ROWS: usize = 64;
const MOST_RUNS: usize = 12;

/// A row, and whether it has the focus.
type Row = (Vec<String>, bool);

/// `0-4,6-31`, or `(0,0,0)-(7,1,0)` where there are several dimensions.
pub fn indices(all: impl IntoIterator<Item = Dim>, size: Dim) -> String {
    let sorted: BTreeMap<u64, Dim> = all.into_iter().map(|it| (position(it, size), it)).collect();
    let sorted: Vec<_> = sorted.into_iter().collect();
    let name = |index: Dim| if size.0[1..] == [1, 1] { index.0[0].to_string() } else { index.to_string() };
    let mut runs = sorted.chunk_by(|one, next| one.0 + 1 == next.0).map(|run| match run {
        [first, .., last] => format!("{}-{}", name(first.1), name(last.1)),
        _ => name(run[0].1),
    });
    let shown = runs.by_ref().take(MOST_RUNS).collect::<Vec<_>>().join(",");
    if runs.next().is_some() { format!("{shown},... ({} in all)", sorted.len()) } else { shown }
}

pub fn place(location: &Location) -> String {
    let function = location.function.as_deref().unwrap_or("the driver's code");
    match (&location.file, location.line, location.function_offset) {
        (Some(file), Some(line), _) => format!("{}:{line} in {function}", file_name(file)),
        (.., Some(offset)) => format!("{function}+{offset:#x}"),
        _ => function.to_owned(),
    }
}

fn tabulate(columns: &[&str], mut rows: Vec<Row>) -> Table {
    let (count, mut index) = (rows.len(), 0);
    rows.retain(|(_, has_focus)| {
        index += 1;
        index <= MOST_ROWS || *has_focus
    });
    Table {
        columns: columns.iter().map(|&it| it.to_owned()).collect(),
        selected: rows.iter().position(|(_, has_focus)| *has_focus).map(|it| it as u32),
        notes: (count > rows.len())
            .then(|| format!("{} more rows are left out", count - rows.len()))
            .into_iter()
            .collect(),
        rows: rows.into_iter().map(|(cells, _)| cells).collect(),
    }
}

/// `groups` has the threads with each value at each place.
pub fn of_values(
    expression: &str,
    groups: BTreeMap<(String, String), Vec<Dim>>,
    own: Dim,
    size: Dim,
) -> Table {
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, threads)| position(threads[0], size));
    let has_diverged = groups.iter().any(|((_, place), _)| *place != groups[0].0.1);
    let total: usize = groups.iter().map(|(_, threads)| threads.len()).sum();
    let is_finite = |value: &str| value.parse::<f64>().map(f64::is_finite);
    let bad: Vec<Dim> =
        groups.iter().filter(|((it, _), _)| is_finite(it) == Ok(false)).flat_map(|it| it.1.clone()).collect();
    let note = match groups.iter().map(|(_, threads)| threads).min_by_key(|it| it.len()) {
        _ if !bad.is_empty() && bad.len() < total => {
            Some(format!("not finite in thread {}", indices(bad, size)))
        }
        Some(odd) if groups.len() == 2 && !has_diverged && odd.len() == 1 && total > 2 => {
            Some(format!("thread {} is the odd one out", indices(odd.clone(), size)))
        }
        _ => None,
    };
    let row = |((value, place), threads): ((String, String), Vec<Dim>)| {
        let cells =
            [indices(threads.iter().copied(), size), value].into_iter().chain(has_diverged.then_some(place));
        (cells.collect(), threads.contains(&own))
    };
    let columns = ["threads", expression, "at"];
    let mut table =
        tabulate(&columns[..2 + usize::from(has_diverged)], groups.into_iter().map(row).collect());
    table.notes.extend(note);
    table
}

struct Lister<'a> {
    gpus: &'a Gpus,
    focus: Option<Who>,
    places: HashMap<u64, Rc<str>>,
}

impl<'a> Lister<'a> {
    fn place(&mut self, pc: u64) -> Rc<str> {
        self.places.entry(pc).or_insert_with(|| place(&places::location(&self.gpus.code, pc)).into()).clone()
    }

    fn launches(&self) -> impl Iterator<Item = &'a [Rc<Warp>]> + use<'a> {
        self.gpus.warps().chunk_by(|one, next| (one.slot.device, one.grid) == (next.slot.device, next.grid))
    }

    fn is_launch_in_focus(&self, warp: &Warp) -> bool {
        self.focus.is_some_and(|it| (it.slot.device, it.grid) == (warp.slot.device, warp.grid))
    }

    fn devices(&self) -> Answer {
        let driver = &self.gpus.driver;
        let row = |device: u32| {
            let own = || self.gpus.warps().iter().filter(|it| it.slot.device == device);
            let busy: BTreeSet<_> = own().map(|it| it.slot.multiprocessor).collect();
            let cells = vec![
                device.to_string(),
                driver.device_name(device).unwrap_or_default(),
                driver.architecture(device).unwrap_or_default(),
                driver.multiprocessors(device).unwrap_or(0).to_string(),
                busy.len().to_string(),
                own().count().to_string(),
            ];
            (cells, self.focus.is_some_and(|it| it.slot.device == device))
        };
        if self.gpus.devices.is_empty() {
            return Err(Refusal::because("the program has not used a GPU yet"));
        }
        let rows = (0..driver.devices().map_err(Refusal::because)?).map(row).collect();
        Ok(Reply::Table(tabulate(&["device", "name", "type", "SMs", "busy SMs", "warps"], rows)))
    }

    fn kernels(&self) -> Table {
        let row = |warps: &[Rc<Warp>]| {
            let (first, grid) = (&warps[0], self.gpus.grid(&warps[0]));
            let cells = vec![
                first.grid.to_string(),
                first.slot.device.to_string(),
                self.gpus.code.kernel_name(grid.entry),
                grid.size.to_string(),
                grid.block_size.to_string(),
                warps.chunk_by(|one, next| one.block == next.block).count().to_string(),
            ];
            (cells, self.is_launch_in_focus(first))
        };
        tabulate(
            &["kernel", "device", "name", "grid", "block", "blocks on the GPU"],
            self.launches().map(row).collect(),
        )
    }

    fn blocks(&self) -> Table {
        let mut rows = Vec::new();
        for warps in self.launches() {
            let mut by_threads = BTreeMap::<u32, Vec<Dim>>::new();
            for block in warps.chunk_by(|one, next| one.block == next.block) {
                by_threads
                    .entry(block.iter().map(|it| it.valid.count_ones()).sum())
                    .or_default()
                    .push(block[0].block);
            }
            let size = self.gpus.grid(&warps[0]).size;
            rows.extend(by_threads.into_iter().rev().map(|(threads, blocks)| {
                let has_focus = self.is_launch_in_focus(&warps[0])
                    && self.focus.is_some_and(|it| blocks.contains(&it.id.block));
                let count = blocks.len().to_string();
                (
                    vec![warps[0].grid.to_string(), indices(blocks, size), count, threads.to_string()],
                    has_focus,
                )
            }));
        }
        tabulate(&["kernel", "blocks", "count", "live threads in each"], rows)
    }

    /// Blocks whose threads at a place are the same share a row.
    fn threads(&mut self) -> Table {
        let mut rows = Vec::new();
        for warps in self.launches() {
            let mut groups = BTreeMap::<(Rc<str>, Vec<Dim>), Vec<Dim>>::new();
            for block in warps.chunk_by(|one, next| one.block == next.block) {
                let mut by_place = BTreeMap::<_, Vec<_>>::new();
                for lane in block.iter().flat_map(|warp| warp.valid_lanes().map(|it| warp.lanes[it as usize]))
                {
                    by_place.entry(self.place(lane.pc)).or_default().push(lane.thread);
                }
                by_place.into_iter().for_each(|key| groups.entry(key).or_default().push(block[0].block));
            }
            let (grid, focus) =
                (self.gpus.grid(&warps[0]), self.focus.filter(|_| self.is_launch_in_focus(&warps[0])));
            let mut groups: Vec<_> = groups.into_iter().collect();
            groups.sort_by_key(|((_, threads), blocks)| {
                (position(blocks[0], grid.size), position(threads[0], grid.block_size))
            });
            rows.extend(groups.into_iter().map(|((place, threads), blocks)| {
                let has_focus =
                    focus.is_some_and(|it| blocks.contains(&it.id.block) && threads.contains(&it.id.thread));
                let count = (blocks.len() * threads.len()).to_string();
                let (blocks, threads) = (indices(blocks, grid.size), indices(threads, grid.block_size));
                (vec![warps[0].grid.to_string(), blocks, threads, count, place.to_string()], has_focus)
            }));
        }
        tabulate(&["kernel", "blocks", "threads", "count", "at"], rows)
    }

    fn warps(&mut self, me: Who) -> Table {
        let gpus = self.gpus;
        let row = |warp: &Rc<Warp>| {
            let size = gpus.grid(warp).block_size;
            let cells = vec![
                (position(warp.who(warp.leader()).id.thread, size) / u64::from(LANES)).to_string(),
                indices(warp.valid_lanes().map(|it| warp.who(it).id.thread), size),
                format!("{:#010x}", warp.active & warp.valid),
                format!("{:#010x}", warp.valid & !warp.active),
                self.place(warp.pc()).to_string(),
            ];
            (cells, warp.slot == me.slot)
        };
        let rows = gpus.warps().iter().filter(|it| it.is_in_block_of(&me)).map(row).collect();
        tabulate(&["warp", "threads", "active lanes", "diverged lanes", "at"], rows)
    }

    fn lanes(&mut self, me: Who, warp: &Warp) -> Table {
        let mut groups = BTreeMap::<_, Vec<u32>>::new();
        for lane in warp.valid_lanes() {
            groups.entry((!warp.is_active(lane), warp.lanes[lane as usize].pc)).or_default().push(lane);
        }
        let size = self.gpus.grid(warp).block_size;
        let row = |((has_diverged, pc), lanes): ((bool, u64), Vec<u32>)| {
            let cells = vec![
                indices(lanes.iter().map(|&it| Dim([it, 0, 0])), Dim([LANES, 1, 1])),
                indices(lanes.iter().map(|&it| warp.who(it).id.thread), size),
                match has_diverged {
                    true if self.gpus.code.has_opcode(pc, &JOIN) => "waiting for the others",
                    true => "diverged",
                    false => "active",
                }
                .to_owned(),
                self.place(pc).to_string(),
            ];
            (cells, lanes.contains(&me.lane))
        };
        tabulate(&["lanes", "threads", "state", "at"], groups.into_iter().map(row).collect())
    }
}

pub fn table(gpus: &Gpus, focus: Option<Who>, what: GpuList) -> Answer {
    let mut lister = Lister { gpus, focus, places: HashMap::new() };
    let Some((me, warp)) =
        focus.and_then(|it| Some((it, gpus.warp_of(&it)?))).filter(|_| what != GpuList::Devices)
    else {
        return if what == GpuList::Devices { lister.devices() } else { Err(Refusal::because(NO_KERNEL)) };
    };
    Ok(Reply::Table(match what {
        GpuList::Devices | GpuList::Kernels => lister.kernels(),
        GpuList::Blocks => lister.blocks(),
        GpuList::Warps => lister.warps(me),
        GpuList::Lanes => lister.lanes(me, &warp),
        GpuList::Threads => lister.threads(),
    }))
}
