//! The MPI functions that the probe follows, and what each of their arguments is.

use super::signature::Signature;

/// What a function does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Init,
    Finalize,
    Abort,
    Send(Delivery),
    Receive,
    SendReceive,
    /// Looks for a message, and takes it if the signature has an `m`.
    Probe,
    /// Receives a message that a probe has taken.
    ReceiveTaken,
    Complete(Quorum),
    /// Asks after a request or an epoch, and leaves it as it is.
    Peek,
    Start,
    Cancel,
    FreeRequest,
    /// Collective over its communicator, file or window. It makes one if the signature has an `o`.
    Collective(Flow),
    /// Makes a communicator among some members of another.
    CreateFromGroup,
    /// Input or output of one rank alone.
    FileAccess,
    /// A put, a get or their like.
    RemoteAccess,
    Epoch(Epoch),
    SetName,
    CommitType,
    FreeType,
    FreeGroup,
    /// Passed on without a record. Only `--check mpi` looks at it.
    Unrecorded,
    /// Recorded, but waits for no rank that we know.
    Other,
}

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// As the library sees fit.
    Standard,
    Synchronous,
    Buffered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    All,
    Any,
    Some,
}

/// Whose arrival a collective cannot do without, whatever the library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Everyone,
    FromRoot,
    ToRoot,
    /// Nobody's for certain.
    Loose,
    /// It also waits for processes outside the job.
    External,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Epoch {
    Post,
    Start,
    Complete,
    Wait,
    Lock,
    Unlock,
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    /// Gives a request.
    Immediate,
    /// Gives a request that `MPI_Start` sets going.
    Persistent,
    /// Returns at once, and says whether it succeeded.
    Poll,
}

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    pub action: Action,
    pub mode: Mode,
    pub signature: Signature,
    /// From MPI 4.0, which not every library has.
    pub is_recent: bool,
}

impl Function {
    /// Whether the object that it makes has the members of the one that it is called on.
    pub fn keeps_members(&self) -> bool {
        self.signature.has(b'=')
    }
}

/// Calls `$each` with every function, in two groups: MPI 3.1, and later. See [`Signature`] for the letters.
#[macro_export]
macro_rules! mpi_functions {
    ($each:ident) => {
        $each! {
            [
                MPI_Init "--" Blocking Init;
                MPI_Init_thread "----" Blocking Init;
                MPI_Finalize "" Blocking Finalize;
                MPI_Abort "c-" Blocking Abort;

                MPI_Send "bntpgc" Blocking Send(Standard);
                MPI_Rsend "bntpgc" Blocking Send(Standard);
                MPI_Ssend "bntpgc" Blocking Send(Synchronous);
                MPI_Bsend "bntpgc" Blocking Send(Buffered);
                MPI_Isend "bntpgcq" Immediate Send(Standard);
                MPI_Irsend "bntpgcq" Immediate Send(Standard);
                MPI_Issend "bntpgcq" Immediate Send(Synchronous);
                MPI_Ibsend "bntpgcq" Immediate Send(Buffered);
                MPI_Send_init "bntpgcq" Persistent Send(Standard);
                MPI_Rsend_init "bntpgcq" Persistent Send(Standard);
                MPI_Ssend_init "bntpgcq" Persistent Send(Synchronous);
                MPI_Bsend_init "bntpgcq" Persistent Send(Buffered);
                MPI_Recv "BNTPGcs" Blocking Receive;
                MPI_Irecv "BNTPGcq" Immediate Receive;
                MPI_Recv_init "BNTPGcq" Persistent Receive;
                MPI_Sendrecv "bntpgBNTPGcs" Blocking SendReceive;
                MPI_Sendrecv_replace "bntpgPGcs" Blocking SendReceive;
                MPI_Probe "PGcs" Blocking Probe;
                MPI_Iprobe "PGcys" Poll Probe;
                MPI_Mprobe "PGcms" Blocking Probe;
                MPI_Improbe "PGcyms" Poll Probe;
                MPI_Mrecv "BNTMs" Blocking ReceiveTaken;
                MPI_Imrecv "BNTMq" Immediate ReceiveTaken;
                MPI_Buffer_detach "--" Blocking Other;

                MPI_Wait "Qs" Blocking Complete(All);
                MPI_Waitall "kQS" Blocking Complete(All);
                MPI_Waitany "kQis" Blocking Complete(Any);
                MPI_Waitsome "kQjJS" Blocking Complete(Some);
                MPI_Test "Qys" Poll Complete(All);
                MPI_Testall "kQyS" Poll Complete(All);
                MPI_Testany "kQiys" Poll Complete(Any);
                MPI_Testsome "kQjJS" Poll Complete(Some);
                MPI_Request_get_status "hys" Poll Peek;
                MPI_Start "Q" Blocking Start;
                MPI_Startall "kQ" Blocking Start;
                MPI_Cancel "Q" Blocking Cancel;
                MPI_Request_free "Q" Blocking FreeRequest;

                MPI_Barrier "c" Blocking Collective(Everyone);
                MPI_Ibarrier "cq" Immediate Collective(Everyone);
                MPI_Bcast "bntrc" Blocking Collective(FromRoot);
                MPI_Ibcast "bntrcq" Immediate Collective(FromRoot);
                MPI_Gather "bntBNTrc" Blocking Collective(ToRoot);
                MPI_Igather "bntBNTrcq" Immediate Collective(ToRoot);
                MPI_Gatherv "bntBVDTrc" Blocking Collective(Loose);
                MPI_Igatherv "bntBVDTrcq" Immediate Collective(Loose);
                MPI_Scatter "bntBNTrc" Blocking Collective(FromRoot);
                MPI_Iscatter "bntBNTrcq" Immediate Collective(FromRoot);
                MPI_Scatterv "bvdtBNTrc" Blocking Collective(FromRoot);
                MPI_Iscatterv "bvdtBNTrcq" Immediate Collective(FromRoot);
                MPI_Allgather "bntBNTc" Blocking Collective(Everyone);
                MPI_Iallgather "bntBNTcq" Immediate Collective(Everyone);
                MPI_Allgatherv "bntBVDTc" Blocking Collective(Loose);
                MPI_Iallgatherv "bntBVDTcq" Immediate Collective(Loose);
                MPI_Alltoall "bntBNTc" Blocking Collective(Everyone);
                MPI_Ialltoall "bntBNTcq" Immediate Collective(Everyone);
                MPI_Alltoallv "bvdtBVDTc" Blocking Collective(Loose);
                MPI_Ialltoallv "bvdtBVDTcq" Immediate Collective(Loose);
                MPI_Alltoallw "bvdwBVDWc" Blocking Collective(Loose);
                MPI_Ialltoallw "bvdwBVDWcq" Immediate Collective(Loose);
                MPI_Reduce "bBntOrc" Blocking Collective(ToRoot);
                MPI_Ireduce "bBntOrcq" Immediate Collective(ToRoot);
                MPI_Allreduce "bBntOc" Blocking Collective(Everyone);
                MPI_Iallreduce "bBntOcq" Immediate Collective(Everyone);
                MPI_Reduce_scatter "bBVtOc" Blocking Collective(Loose);
                MPI_Ireduce_scatter "bBVtOcq" Immediate Collective(Loose);
                MPI_Reduce_scatter_block "bBntOc" Blocking Collective(Everyone);
                MPI_Ireduce_scatter_block "bBntOcq" Immediate Collective(Everyone);
                MPI_Scan "bBntOc" Blocking Collective(Loose);
                MPI_Iscan "bBntOcq" Immediate Collective(Loose);
                MPI_Exscan "bBntOc" Blocking Collective(Loose);
                MPI_Iexscan "bBntOcq" Immediate Collective(Loose);
                MPI_Neighbor_allgather "bntBNTc" Blocking Collective(Loose);
                MPI_Ineighbor_allgather "bntBNTcq" Immediate Collective(Loose);
                MPI_Neighbor_allgatherv "bntBVDTc" Blocking Collective(Loose);
                MPI_Ineighbor_allgatherv "bntBVDTcq" Immediate Collective(Loose);
                MPI_Neighbor_alltoall "bntBNTc" Blocking Collective(Loose);
                MPI_Ineighbor_alltoall "bntBNTcq" Immediate Collective(Loose);
                MPI_Neighbor_alltoallv "bvdtBVDTc" Blocking Collective(Loose);
                MPI_Ineighbor_alltoallv "bvdtBVDTcq" Immediate Collective(Loose);
                MPI_Neighbor_alltoallw "bvdwBVDWc" Blocking Collective(Loose);
                MPI_Ineighbor_alltoallw "bvdwBVDWcq" Immediate Collective(Loose);

                MPI_Comm_dup "co=" Blocking Collective(Loose);
                MPI_Comm_dup_with_info "c-o=" Blocking Collective(Loose);
                MPI_Comm_idup "coq=" Immediate Collective(Loose);
                MPI_Comm_create "cuo" Blocking Collective(Loose);
                MPI_Comm_split "c--o" Blocking Collective(Everyone);
                MPI_Comm_split_type "c---o" Blocking Collective(Loose);
                MPI_Comm_create_group "cugo" Blocking CreateFromGroup;
                MPI_Intercomm_create "c----o" Blocking Collective(External);
                MPI_Intercomm_merge "c-o" Blocking Collective(Loose);
                MPI_Cart_create "c----o" Blocking Collective(Loose);
                MPI_Cart_sub "c-o" Blocking Collective(Loose);
                MPI_Graph_create "c----o" Blocking Collective(Loose);
                MPI_Dist_graph_create "c-------o" Blocking Collective(Loose);
                MPI_Dist_graph_create_adjacent "c--------o" Blocking Collective(Loose);
                MPI_Comm_spawn "----rc--" Blocking Collective(External);
                MPI_Comm_spawn_multiple "-----rc--" Blocking Collective(External);
                MPI_Comm_accept "--rc-" Blocking Collective(External);
                MPI_Comm_connect "--rc-" Blocking Collective(External);
                MPI_Comm_free "C" Blocking Collective(Loose);
                MPI_Comm_disconnect "C" Blocking Collective(Loose);
                MPI_Comm_set_name "ca" Blocking SetName;
                MPI_Type_commit "Y" Blocking CommitType;
                MPI_Op_create "zAO" Blocking Unrecorded;
                MPI_Type_dup "tY" Blocking Unrecorded;
                MPI_Type_free "Y" Blocking FreeType;
                MPI_Group_free "-" Blocking FreeGroup;

                MPI_Win_create "----co=x" Blocking Collective(Loose);
                MPI_Win_allocate "---c-o=x" Blocking Collective(Loose);
                MPI_Win_allocate_shared "---c-o=x" Blocking Collective(Loose);
                MPI_Win_create_dynamic "-co=x" Blocking Collective(Loose);
                MPI_Win_free "C" Blocking Collective(Loose);
                MPI_Win_set_name "ca" Blocking SetName;
                MPI_Win_fence "-c" Blocking Collective(Loose);
                MPI_Win_post "uAc" Blocking Epoch(Post);
                MPI_Win_start "uAc" Blocking Epoch(Start);
                MPI_Win_complete "c" Blocking Epoch(Complete);
                MPI_Win_wait "c" Blocking Epoch(Wait);
                MPI_Win_test "cy" Poll Epoch(Wait);
                MPI_Win_lock "lpAc" Blocking Epoch(Lock);
                MPI_Win_lock_all "Ac" Blocking Epoch(Lock);
                MPI_Win_unlock "pc" Blocking Epoch(Unlock);
                MPI_Win_unlock_all "c" Blocking Epoch(Unlock);
                MPI_Win_flush "pc" Blocking Epoch(Flush);
                MPI_Win_flush_all "c" Blocking Epoch(Flush);
                MPI_Win_flush_local "pc" Blocking Epoch(Flush);
                MPI_Win_flush_local_all "c" Blocking Epoch(Flush);
                MPI_Put "bntpz--c" Blocking RemoteAccess;
                MPI_Get "BNTpz--c" Blocking RemoteAccess;
                MPI_Accumulate "bntpz--Oc" Blocking RemoteAccess;
                MPI_Get_accumulate "bntBNTpz--Oc" Blocking RemoteAccess;
                MPI_Fetch_and_op "bBtpzOc" Blocking RemoteAccess;
                MPI_Compare_and_swap "b-Btpzc" Blocking RemoteAccess;
                MPI_Rput "bntpz--cq" Immediate RemoteAccess;
                MPI_Rget "BNTpz--cq" Immediate RemoteAccess;
                MPI_Raccumulate "bntpz--Ocq" Immediate RemoteAccess;
                MPI_Rget_accumulate "bntBNTpz--Ocq" Immediate RemoteAccess;

                MPI_File_open "ca--o=X" Blocking Collective(Loose);
                MPI_File_close "F" Blocking Collective(Loose);
                MPI_File_set_size "fz" Blocking Collective(Loose);
                MPI_File_preallocate "fz" Blocking Collective(Loose);
                MPI_File_set_info "f-" Blocking Collective(Loose);
                MPI_File_set_view "fz----" Blocking Collective(Loose);
                MPI_File_set_atomicity "f-" Blocking Collective(Loose);
                MPI_File_sync "f" Blocking Collective(Loose);
                MPI_File_seek_shared "f--" Blocking Collective(Loose);
                MPI_File_read_all "fBNTs" Blocking Collective(Loose);
                MPI_File_write_all "fbnts" Blocking Collective(Loose);
                MPI_File_read_at_all "fzBNTs" Blocking Collective(Loose);
                MPI_File_write_at_all "fzbnts" Blocking Collective(Loose);
                MPI_File_read_ordered "fBNTs" Blocking Collective(Loose);
                MPI_File_write_ordered "fbnts" Blocking Collective(Loose);
                MPI_File_iread_all "fBNTq" Immediate Collective(Loose);
                MPI_File_iwrite_all "fbntq" Immediate Collective(Loose);
                MPI_File_iread_at_all "fzBNTq" Immediate Collective(Loose);
                MPI_File_iwrite_at_all "fzbntq" Immediate Collective(Loose);
                MPI_File_read_all_begin "fBNT" Blocking Collective(Loose);
                MPI_File_read_all_end "f-s" Blocking Collective(Loose);
                MPI_File_write_all_begin "fbnt" Blocking Collective(Loose);
                MPI_File_write_all_end "f-s" Blocking Collective(Loose);
                MPI_File_read_at_all_begin "fzBNT" Blocking Collective(Loose);
                MPI_File_read_at_all_end "f-s" Blocking Collective(Loose);
                MPI_File_write_at_all_begin "fzbnt" Blocking Collective(Loose);
                MPI_File_write_at_all_end "f-s" Blocking Collective(Loose);
                MPI_File_read_ordered_begin "fBNT" Blocking Collective(Loose);
                MPI_File_read_ordered_end "f-s" Blocking Collective(Loose);
                MPI_File_write_ordered_begin "fbnt" Blocking Collective(Loose);
                MPI_File_write_ordered_end "f-s" Blocking Collective(Loose);
                MPI_File_seek "f--" Blocking FileAccess;
                MPI_File_read "fBNTs" Blocking FileAccess;
                MPI_File_write "fbnts" Blocking FileAccess;
                MPI_File_read_at "fzBNTs" Blocking FileAccess;
                MPI_File_write_at "fzbnts" Blocking FileAccess;
                MPI_File_read_shared "fBNTs" Blocking FileAccess;
                MPI_File_write_shared "fbnts" Blocking FileAccess;
                MPI_File_iread "fBNTq" Immediate FileAccess;
                MPI_File_iwrite "fbntq" Immediate FileAccess;
                MPI_File_iread_at "fzBNTq" Immediate FileAccess;
                MPI_File_iwrite_at "fzbntq" Immediate FileAccess;
                MPI_File_iread_shared "fBNTq" Immediate FileAccess;
                MPI_File_iwrite_shared "fbntq" Immediate FileAccess;
            ]
            [
                MPI_Isendrecv "bntpgBNTPGcq" Immediate SendReceive;
                MPI_Isendrecv_replace "bntpgPGcq" Immediate SendReceive;
                MPI_Comm_idup_with_info "c-oq=" Immediate Collective(Loose);
            ]
        }
    };
}

macro_rules! table {
    ($([$($name:ident $letters:literal $mode:ident $action:ident $(($detail:ident))?;)*])*) => {
        /// Each function's index in [`FUNCTIONS`].
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Id { $($($name,)*)* }

        pub const COUNT: usize = [$($(Id::$name,)*)*].len();

        pub static FUNCTIONS: [Function; COUNT] = {
            use {Delivery::*, Epoch::*, Flow::*, Quorum::*};
            [$($(Function {
                name: stringify!($name),
                action: Action::$action $(($detail))?,
                mode: Mode::$mode,
                signature: Signature::new($letters),
                is_recent: Id::$name as usize >= Id::MPI_Isendrecv as usize,
            },)*)*]
        };
    };
}

mpi_functions!(table);
