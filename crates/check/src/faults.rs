//! The faults that a probe sees by itself.

use rankscope_model::misuse::Flaw;
use rankscope_record::check::{Fault, argument, fault};
use rankscope_record::layout::abi;

use crate::found::{Found, Origin, Site};

/// The classes of error that only a wrong call can cause: their numbers in Open MPI and in MPICH.
const ERRORS: [(i64, i64, &str, &str); 18] = [
    (1, 1, "MPI_ERR_BUFFER", "an invalid buffer, or too little attached space"),
    (2, 2, "MPI_ERR_COUNT", "an invalid count"),
    (3, 3, "MPI_ERR_TYPE", "an invalid or uncommitted datatype"),
    (4, 4, "MPI_ERR_TAG", "an invalid tag"),
    (5, 5, "MPI_ERR_COMM", "an invalid communicator"),
    (6, 6, "MPI_ERR_RANK", "an invalid rank"),
    (7, 19, "MPI_ERR_REQUEST", "an invalid request"),
    (8, 7, "MPI_ERR_ROOT", "an invalid root"),
    (9, 8, "MPI_ERR_GROUP", "an invalid group"),
    (10, 9, "MPI_ERR_OP", "an invalid operation"),
    (11, 10, "MPI_ERR_TOPOLOGY", "an invalid topology"),
    (12, 11, "MPI_ERR_DIMS", "invalid dimensions"),
    (13, 12, "MPI_ERR_ARG", "an invalid argument"),
    (26, 52, "MPI_ERR_DISP", "an invalid displacement"),
    (47, 50, "MPI_ERR_RMA_SYNC", "wrong synchronisation of a window"),
    (49, 51, "MPI_ERR_SIZE", "an invalid size"),
    (53, 45, "MPI_ERR_WIN", "an invalid window"),
    (68, 55, "MPI_ERR_RMA_RANGE", "an access outside the window"),
];

fn invalid([which, value, limit]: [i64; 3]) -> Option<String> {
    let rank = |what| format!("{what} {value}, but the ranks there are 0 to {}", limit.saturating_sub(1));
    Some(match which {
        argument::COUNT => format!("a negative count, {value}"),
        argument::DESTINATION => rank("destination"),
        argument::SOURCE => rank("source"),
        argument::ROOT => rank("root"),
        argument::TAG => format!("tag {value}, but tags are 0 to {limit}"),
        argument::NULL_BUFFER => format!("a null buffer and a count of {value}"),
        argument::NULL_DATATYPE => "MPI_DATATYPE_NULL".to_owned(),
        argument::NULL_COMMUNICATOR => "MPI_COMM_NULL".to_owned(),
        argument::NULL_REDUCTION => "MPI_OP_NULL".to_owned(),
        argument::IN_PLACE => {
            format!(
                "MPI_IN_PLACE as its {} buffer, where this rank may not",
                if value != 0 { "receive" } else { "send" }
            )
        }
        argument::NULL_REQUEST => "a null pointer for its request".to_owned(),
        _ => return None,
    })
}

/// With the role of the other call.
fn flaw(library: u32, fault: &Fault) -> Option<(Flaw, &'static str)> {
    let ([a, b, c], is_written) = (fault.numbers.map(|it| it as u64), fault.numbers[0] != 0);
    Some(match fault.what {
        fault::CHANGED => (Flaw::Changed { from: a, to: b, size: c }, "completed"),
        fault::WRITTEN => (Flaw::Written { byte: a }, "noticed"),
        fault::FREED => (Flaw::Freed { is_written }, "freed"),
        fault::RETURNED => (Flaw::Returned { is_written, is_frame_gone: b != 0 }, "noticed"),
        fault::OVERLAP => (Flaw::Overlap { is_written, other_is_written: b != 0 }, "in flight"),
        fault::ALIASED => (Flaw::Aliased { are_both_received: a != 0 }, ""),
        fault::OVERRUN => (Flaw::Overrun { is_written, needed: b, available: c, variable: None }, ""),
        fault::ARGUMENT => (Flaw::Argument(invalid(fault.numbers)?), ""),
        fault::ERROR => {
            let is_it = |it: &&(i64, i64, _, _)| {
                fault.numbers[0] == if library == abi::OPEN_MPI { it.0 } else { it.1 }
            };
            let &(.., name, meaning) = ERRORS.iter().find(is_it)?;
            (Flaw::Error { name, meaning }, "")
        }
        fault::LOST_REQUEST => (Flaw::LostRequest { is_certain: a == 0 }, "finalized"),
        fault::THREAD_LEVEL => {
            let level =
                ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED"].get(a as usize)?;
            (
                Flaw::ThreadLevel { level, is_concurrent: a == 2 },
                if a == 2 { "other thread" } else { "initialised" },
            )
        }
        fault::RESTARTED => (Flaw::Restarted, "made"),
        _ => return None,
    })
}

pub fn report(found: &mut Found, library: u32, origin: Origin, fault: &Fault) {
    let Some((flaw, role)) = flaw(library, fault) else { return };
    // Calls on files return their errors by default, and programs try what a file allows.
    if matches!(flaw, Flaw::Error { name, .. } if origin.name().starts_with("MPI_File") && name != "MPI_ERR_TYPE")
    {
        return;
    }
    // That is how Open MPI says that it has no way to make such a window here.
    if matches!(flaw, Flaw::Error { name: "MPI_ERR_WIN", .. })
        && origin.function().is_some_and(|it| it.signature.has(b'x'))
    {
        return;
    }
    let at = |number, function| Origin { site: Site { number, ..origin.site }, function };
    let others = [(at(fault.site, fault.function), role), (at(fault.allocated, u16::MAX), "allocated")];
    found.add_own(flaw, origin, &others);
}
