//! The heap profile of a job under `rankscope run`, whose ranks keep samples of their allocations.

use rankscope_control::procfs::LiveMemory;
use rankscope_model::heap::{Profile, RankHeap};
use rankscope_observe::heap::{LEAST_NAMED, Names, Samples};

use crate::reading::Member;
use crate::tree::readable_thread;

pub fn profile(members: &[Member]) -> Profile {
    let (mut whole, mut names) = (Profile::default(), Names::default());
    let of_member = |member: &Member| {
        let address = rankscope_mpi::address_in(&member.target).filter(|_| member.is_readable)?;
        let samples = Samples { memory: &LiveMemory(readable_thread(member.pid)?), address };
        let totals = Some(samples.totals()).filter(|it| it.peak_bytes > 0)?;
        let (rank, peak_bytes, last_bytes) = (member.rank, totals.peak_bytes, totals.live_bytes);
        let lines = (peak_bytes >= LEAST_NAMED).then(|| samples.lines(&member.target, rank, &mut names));
        let heap = RankHeap { rank, peak_bytes, last_bytes, ..RankHeap::default() };
        Some(Profile { ranks: vec![heap], lines: lines.unwrap_or_default() })
    };
    whole.extend(members.iter().filter_map(of_member));
    whole
}
