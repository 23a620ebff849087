use std::time::Duration;

use crate::error::check;
use crate::ffi::{Handle, duration, filled, reason, string};
use crate::{ContextBuilder, Group, Result, sys};

/// This process's part in a job. What was made from it keeps working after it is dropped.
#[derive(Debug)]
pub struct Context {
    handle: Handle<sys::gw_context>,
    world: Group,
    info: ContextInfo,
}

// SAFETY: its calls are thread safe, but for `close`, which takes the world's turn.
unsafe impl Sync for Context {}

/// What a context chose.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ContextInfo {
    /// This process's rank.
    pub rank: usize,
    /// Ranks in the job.
    pub ranks: usize,
    /// This process's place among the ranks of its host.
    pub local_rank: usize,
    /// Ranks on this host.
    pub local_ranks: usize,
    /// Hosts in the job.
    pub hosts: usize,
    /// Threads that kernels use.
    pub threads: usize,
    /// How long a wait for a rank may last.
    pub timeout: Duration,
    /// "shm", "ucx" or "shm+ucx".
    pub transport: String,
    /// The kernels in use.
    pub isa: String,
    /// Of all levels of cache, what one core can count on.
    pub cache_bytes: usize,
}

/// Totals since a context was created.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Counters {
    /// Bytes sent to other ranks, or written into their memory.
    pub bytes_sent: u64,
    /// Bytes received from other ranks, or read from their memory.
    pub bytes_received: u64,
    /// Collectives completed.
    pub collectives: u64,
    /// Optimizer steps that were skipped.
    pub skipped_steps: u64,
    /// Time spent waiting for other ranks to reach a collective.
    pub wait: Duration,
    /// The job's rank that most of that time was spent on.
    pub slowest_rank: Option<usize>,
    /// How much of it.
    pub slowest_rank_wait: Duration,
    /// Frames sent to other ranks.
    pub messages_sent: u64,
    /// Ranks that this one has connected to through UCX.
    pub connections: u64,
    /// Memory that is held now to keep slow links full.
    pub window_bytes: u64,
}

impl Context {
    /// Joins the job that `gradwire run`, torchrun, mpirun or srun started. A lone process is a
    /// job of one rank. Collective.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Joins a job in another way, or with other settings.
    pub fn builder<'a>() -> ContextBuilder<'a> {
        ContextBuilder::default()
    }

    pub(crate) fn adopt(handle: Handle<sys::gw_context>) -> Result<Self> {
        // SAFETY: the handle is live, the struct is the header's, and its strings are static.
        unsafe {
            let info = filled(|info, _| sys::gw_context_describe(handle.raw(), info))?;
            let world = Handle::new(|world| sys::gw_context_world(handle.raw(), world))?;
            let info = ContextInfo {
                rank: info.rank as usize,
                ranks: info.ranks as usize,
                local_rank: info.local_rank as usize,
                local_ranks: info.local_ranks as usize,
                hosts: info.hosts as usize,
                threads: info.threads as usize,
                timeout: duration(info.timeout),
                transport: string(info.transport),
                isa: string(info.isa),
                cache_bytes: info.cache_bytes as usize,
            };
            Ok(Self { handle, world: Group::adopt(world)?, info })
        }
    }

    /// The group of all ranks.
    pub fn world(&self) -> &Group {
        &self.world
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.info.rank
    }

    /// How many ranks the job has.
    pub fn ranks(&self) -> usize {
        self.info.ranks
    }

    /// What the context chose.
    pub fn info(&self) -> &ContextInfo {
        &self.info
    }

    /// Totals since the context was created.
    pub fn counters(&self) -> Result<Counters> {
        // SAFETY: the call is thread safe, and the struct is the header's.
        let totals = unsafe { filled(|all, _| sys::gw_context_counters(self.as_raw(), all)) }?;
        Ok(Counters {
            bytes_sent: totals.bytes_sent as u64,
            bytes_received: totals.bytes_received as u64,
            collectives: totals.collectives as u64,
            skipped_steps: totals.skipped_steps as u64,
            wait: duration(totals.wait_seconds),
            slowest_rank: totals.slowest_rank.try_into().ok(),
            slowest_rank_wait: duration(totals.slowest_rank_seconds),
            messages_sent: totals.messages_sent as u64,
            connections: totals.connections as u64,
            window_bytes: totals.window_bytes as u64,
        })
    }

    /// Closes the group of all ranks. Collective, and optional: a rank may simply exit.
    pub fn close(&self) -> Result<()> {
        let _turn = self.world.turn()?;
        // SAFETY: it is this thread's turn.
        check(unsafe { sys::gw_context_close(self.as_raw()) })
    }

    /// Aborts every group of the context, as [`Group::abort`] does.
    pub fn abort(&self, why: &str) -> Result<()> {
        // SAFETY: the call is thread safe.
        check(unsafe { sys::gw_context_abort(self.as_raw(), reason(why).as_ptr()) })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_context {
        self.handle.raw()
    }
}
