//! Carries questions to the agents of a job, and merges their answers on the way back.
//!
//! The [`Root`] leaves a card in a folder that only the job's user can read. Each [`Member`] finds it
//! there and joins. Members of one group form a tree, along which questions and answers travel. Each
//! also keeps its link to the root, so that a dead or frozen one costs only its own answer.
//!
//! Both do their I/O on a thread of their own: an agent that is busy still passes answers on.

mod card;
mod dial;
mod link;
mod mail;
mod member;
mod message;
mod root;
mod switch;
pub mod wire;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::SystemTime;

pub use card::{Card, make_folder};
pub use member::{Member, MemberEvent};
pub use root::{Gathered, Root, RootEvent};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most children that one agent has.
pub const FAN_OUT: usize = 32;

/// A member, numbered by the root.
pub type Node = u32;
pub type Nodes = BTreeSet<Node>;

pub trait Payload: Clone + Serialize + DeserializeOwned + Send + 'static {}
impl<T: Clone + Serialize + DeserializeOwned + Send + 'static> Payload for T {}

/// What the agents say to each other.
pub trait Protocol: Clone + Debug + 'static {
    /// Agents of different versions do not get as far as a message.
    const VERSION: &'static str;
    type Question: Payload;
    type Answer: Payload + Default;
    /// What a member tells the root unasked.
    type Notice: Payload;

    /// The order of merges must not matter.
    fn merge(answer: &mut Self::Answer, other: Self::Answer);
}

/// Microseconds since 1970.
pub fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}

/// Among a group's members in the order of their joining. The first have the root as their parent.
pub fn parent_of(position: usize) -> Option<usize> {
    (position / FAN_OUT).checked_sub(1)
}
