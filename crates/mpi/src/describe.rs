//! From a recorded call to one that people can read.

use rankscope_inspect::{Stack, Target};
use rankscope_model::frame::at;
use rankscope_model::waits;
use rankscope_model::{Frame, Location, Rank, frame};
use rankscope_record::mpi::functions::{Action, COUNT, FUNCTIONS, Function};
use rankscope_record::mpi::{ABSENT, Call, Object, WORLD, flag};
use rankscope_record::until_nul;

use crate::{RankRecord, peers_of};

/// Gives the user's line for a rank's trace, which starts at the innermost address.
pub type Locate<'a> = &'a dyn Fn(Rank, &[u64]) -> Option<Location>;

pub fn function_of(call: &Call) -> &'static Function {
    &FUNCTIONS[usize::from(call.function).min(COUNT - 1)]
}

impl RankRecord {
    /// How much a call sends or receives, with one peer where it has several.
    pub fn bytes(&self, call: &Call) -> Option<u64> {
        let is_single = function_of(call).signature.has(b'n') || function_of(call).signature.has(b'N');
        let count = u64::try_from(call.count).ok().filter(|_| is_single)?;
        count.checked_mul(self.types.get(&call.datatype)?.1?)
    }

    /// The call that made an object.
    pub fn origin(&self, object: &Object, locate: Locate) -> waits::Call {
        let depth = object.origin.iter().take_while(|&&address| address != 0).count();
        waits::Call {
            function: FUNCTIONS[(object.maker as usize).min(COUNT - 1)].name.to_owned(),
            location: locate(self.rank, &object.origin[..depth]),
            ..Default::default()
        }
    }

    fn name(&self, object: &Object, locate: Locate) -> String {
        let maker = &FUNCTIONS[(object.maker as usize).min(COUNT - 1)];
        let kind =
            [(b'x', "window"), (b'X', "file")].into_iter().find(|(mark, _)| maker.signature.has(*mark));
        let kind = kind.map_or("communicator", |(_, kind)| kind);
        match String::from_utf8_lossy(until_nul(&object.name)) {
            name if maker.action == Action::Init => name.into_owned(),
            name if !name.is_empty() => format!("the {kind} `{name}`"),
            _ => format!("the {kind} from {}{}", maker.name, at(&self.origin(object, locate).location)),
        }
    }

    fn peer(&self, call: &Call, object: Option<&Object>) -> Option<String> {
        let function = function_of(call);
        let word = match function.action {
            _ if call.peer == ABSENT => return None,
            Action::Collective(_) => "with root",
            Action::Receive | Action::Probe => "from",
            Action::SendReceive if call.flags & flag::RECEIVING != 0 => "from",
            Action::Send(_) | Action::SendReceive => "to",
            _ => "with target",
        };
        let in_world = object.and_then(|object| self.member(peers_of(object), call.peer));
        let rank = if word.starts_with("with") { "" } else { "rank " };
        Some(match in_world {
            _ if call.peer == self.constants.proc_null => format!("{word} MPI_PROC_NULL"),
            _ if call.peer == self.constants.any_source && word == "from" => "from any rank".to_owned(),
            _ if call.peer == self.constants.root && word == "with root" => "as the root".to_owned(),
            Some(world) => format!("{word} {rank}{world}"),
            _ => format!("{word} {rank}{}", call.peer),
        })
    }

    pub fn describe(&self, call: &Call, locate: Locate) -> waits::Call {
        let (function, object) = (function_of(call), self.objects.get(&call.object));
        let has_count = function.signature.has(b'n') || function.signature.has(b'N');
        let is_varying = function.signature.has(b'v') || call.flags & flag::NEGATIVE_ENTRY != 0;
        let datatype = match self.types.get(&call.datatype) {
            Some((Some(name), _)) => (*name).to_owned(),
            Some((None, Some(size))) => format!("of a derived type of {size} bytes"),
            _ => "of an unknown type".to_owned(),
        };
        waits::Call {
            function: format!("{}{}", function.name, if call.flags & flag::LARGE != 0 { "_c" } else { "" }),
            on: object.filter(|object| object.id != WORLD).map(|object| self.name(object, locate)),
            peer_there: object
                .and_then(|it| self.member(peers_of(it), call.peer))
                .filter(|it| it.0 != call.peer as u32)
                .map(|_| call.peer),
            peer: self.peer(call, object),
            tag: Some(call.tag).filter(|&tag| tag != ABSENT),
            count: (has_count && !is_varying).then_some(call.count),
            datatype: (has_count && !is_varying).then_some(datatype),
            bytes: self.bytes(call),
            offset: function.signature.has(b'z').then_some(call.detail),
            number: Some(call.number)
                .filter(|&it| it > 0 && matches!(function.action, Action::Collective(_))),
            error: Some(call.error).filter(|&error| error != 0),
            location: locate(self.rank, &[call.site]),
        }
    }
}

/// The user's line in a trace, or else a library's.
pub fn location_in(target: &Target, addresses: &[u64]) -> Option<Location> {
    location_among(Stack::of_addresses(target, addresses).frames())
}

pub fn location_among(mut frames: Vec<Frame>) -> Option<Location> {
    let index =
        frame::leading_frame(&frames).or_else(|| frames.iter().position(|it| it.location.file.is_some()))?;
    Some(frames.swap_remove(index).location)
}
