//! Tells the probe which code is gfortran's.
//!
//! That compiler counts on an alignment of only 8 bytes from `malloc`, and the language cannot ask for more.
//! So its arrays with an odd number of doubles need no padding before their guard page.

use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rankscope_inspect::{Binary, ElfAddr};
use rankscope_record::heap::FORTRAN_SPANS;
use rankscope_record::layout::Record;
use rankscope_record::message::Answer;

use super::super::Agent;
use super::super::processes::Id;

/// A later version may come to count on more.
const LAST_KNOWN_VERSION: u32 = 14;

/// By the address of a binary, which is kept for good.
pub type Spans = HashMap<usize, Vec<Range<u64>>>;

fn is_known_gfortran(producer: &str) -> Option<bool> {
    let version = producer.strip_prefix("GNU Fortran")?.split(' ').nth(1)?;
    Some(version.split('.').next()?.parse::<u32>().ok()? <= LAST_KNOWN_VERSION)
}

impl Agent<'_> {
    pub(super) fn on_fortran_program(&mut self, id: Id) -> Option<Answer> {
        let process = self.processes.get(id)?;
        let target = process.pid().target(&self.observer.context)?;
        // A plan of FFTW's fails on an array that is less aligned than the one it was made for.
        let has_fftw = target.modules().iter().any(|it| it.path().contains("/libfftw"))
            || ["fftw_execute", "fftwf_execute"].iter().any(|name| target.symbol(name, |_| false).is_some());
        let program = target.executable().filter(|_| !has_fftw)?;
        let spans = self.fortran_spans.entry(program.binary as *const Binary as usize).or_insert_with(|| {
            let info = program.binary.debug_info();
            info.map(|it| it.spans_from(|producer| is_known_gfortran(producer) == Some(true)))
                .unwrap_or_default()
        });
        let live = |span: &Range<u64>| [span.start, span.end].map(|address| program.live(ElfAddr(address)));
        let spans: Vec<[u64; 2]> = spans.iter().take(FORTRAN_SPANS).map(live).collect();
        let at = offset_of!(Record, heap.fortran_spans) as u64;
        process.record.as_ref()?.0.write_all_at(bytemuck::cast_slice(&spans), at).ok()?;
        Some(Answer::Resume)
    }
}
