//! What travels on the links.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Node, Nodes, Protocol};

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub enum Message<P: Protocol> {
    /// A member's first word to the root.
    Join {
        group: String,
        host: String,
    },
    /// With the root's wall clock.
    Welcome {
        node: Node,
        clock: i64,
    },
    /// To a member that is to get children.
    Listen,
    Listening(Vec<SocketAddr>),
    Parent(Vec<SocketAddr>),
    /// A child's first word to its parent, which tells the root.
    Child(Node),
    /// Without `patience`, the question is not passed on to children.
    Ask {
        round: u64,
        question: P::Question,
        patience: Option<Duration>,
    },
    Answer {
        round: u64,
        nodes: Nodes,
        answer: P::Answer,
    },
    /// Like a question, but has no answer, and goes to each member directly.
    Tell(P::Question),
    Notice(P::Notice),
}
