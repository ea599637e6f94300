//! The checker on events that are written by hand.

use bytemuck::Zeroable;
use rankscope_check::Checker;
use rankscope_model::misuse::Flaw;
use rankscope_model::{Rank, RankSet};
use rankscope_record::check::{ANY, Collective, Data, Head, MOST_PEERS, Object, Transfer, kind};
use rankscope_record::layout::abi;
use rankscope_record::mpi::WORLD;
use rankscope_record::mpi::functions::Id;

fn feed(checker: &mut Checker, rank: u32, kind: u16, function: Id, parts: &[&[u8]]) {
    let body = parts.concat();
    let head = Head { kind, function: function as u16, site: 1, length: (body.len() / 8) as u16 };
    let bytes = [bytemuck::bytes_of(&head), &body].concat();
    let words: Vec<u64> = bytes.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
    assert!(checker.feed(Rank(rank), &words, &mut Vec::new()));
}

/// Its `MPI_COMM_WORLD` is said to have `members`.
fn world(size: u32, members: u32) -> Checker {
    let mut checker = Checker::new(abi::OPEN_MPI, size, RankSet::below(size));
    let object = Object { id: WORLD, runs: [1, 0], ..Object::zeroed() };
    let run = [0, 1, members, 0];
    let parts = [bytemuck::bytes_of(&object), bytemuck::bytes_of(&run)];
    feed(&mut checker, 0, kind::OBJECT, Id::MPI_Init, &parts);
    checker
}

#[test]
fn one_wrong_count_in_the_largest_gather_is_singled_out() {
    let size = MOST_PEERS as u32;
    let mut checker = world(size, size);
    let letters = |count: u32| Data { bytes: count.into(), pattern: 1, count, is_derived: 0 };
    for rank in 0..size {
        let received: Vec<Data> = (0..size).filter(|_| rank == 0).map(letters).collect();
        let sent = letters(rank + u32::from(rank == 77));
        let (operation, number, length) = (1, 1, received.len() as u32);
        let call = Collective {
            operation,
            object: WORLD,
            number,
            sent: 1,
            received: length,
            ..Collective::zeroed()
        };
        let parts = [bytemuck::bytes_of(&call), bytemuck::bytes_of(&sent), bytemuck::cast_slice(&received)];
        feed(&mut checker, rank, kind::COLLECTIVE, Id::MPI_Gatherv, &parts);
    }
    let [misuse] = &checker.verdict(false).misuses[..] else { panic!("not one finding") };
    assert!(matches!(misuse.flaw, Flaw::Counts { own: 78, other: 77 }));
    assert_eq!(misuse.ranks, Rank(77).into());
}

#[test]
fn a_receive_on_a_communicator_without_members_is_no_finding() {
    let mut checker = world(2, 0);
    let receive = Transfer { operation: 1, object: WORLD, peer: ANY, ..Transfer::zeroed() };
    feed(&mut checker, 0, kind::RECEIVE, Id::MPI_Recv, &[bytemuck::bytes_of(&receive)]);
    assert!(checker.verdict(true).misuses.is_empty());
}
