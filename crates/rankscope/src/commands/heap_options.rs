//! The options of `--check memory`.

use rankscope_cluster::HeapOptions;
use rankscope_record::heap::guard;

#[derive(clap::Args)]
pub struct HeapArguments {
    /// Where --check memory puts a block's guard page; implies that check [default: after]
    #[arg(long, value_name = "WHERE")]
    guard: Option<Guard>,

    /// Fill fresh heap memory with signalling NaNs, at whose first use --trap-fp stops; implies --check memory
    #[arg(long)]
    fill_nan: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Guard {
    /// After the block, which keeps its alignment of 16 bytes
    After,
    /// After its very last byte, so that it is aligned only as its size is
    Exact,
    /// Before the block, to stop underflows
    Before,
    /// Nowhere: red zones only, which never end the job
    None,
}

impl HeapArguments {
    pub fn checked(self, is_asked_for: bool) -> Option<HeapOptions> {
        let guard = match self.guard.unwrap_or(Guard::After) {
            Guard::After => guard::AFTER,
            Guard::Exact => guard::EXACT,
            Guard::Before => guard::BEFORE,
            Guard::None => guard::NONE,
        };
        let is_on = is_asked_for || self.guard.is_some() || self.fill_nan;
        is_on.then_some(HeapOptions { guard, fills_nan: self.fill_nan })
    }
}
