use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::error::check;
use crate::ffi::{Handle, integer, number, reason};
use crate::{Error, Result, sys};

/// An ordered set of ranks. All must call the same collectives in the same order.
///
/// Clones are the same group. Any thread may ask about it or abort it, but one at a time may be in
/// a collective call over it, also through a parameter list, optimizer or checkpoint. A second is
/// refused, since other ranks could see the two in another order.
#[derive(Clone, Debug)]
pub struct Group(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    handle: Handle<sys::gw_group>,
    rank: usize,
    size: usize,
    busy: AtomicBool,
    shardings: AtomicU64,
}

// SAFETY: the calls that are not thread safe are made only by the holder of the turn.
unsafe impl Sync for Shared {}

/// The right to make the calls on a group that are not thread safe.
pub(crate) struct Turn<'a>(&'a Shared);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.busy.store(false, Ordering::Release);
    }
}

/// The turns of several groups, among which one may repeat.
pub(crate) fn turns<'a>(groups: impl IntoIterator<Item = &'a Group>) -> Result<Vec<Turn<'a>>> {
    let mut taken: Vec<Turn> = Vec::new();
    for group in groups {
        if !taken.iter().any(|turn| ptr::eq(turn.0, &*group.0)) {
            taken.push(group.turn()?);
        }
    }
    Ok(taken)
}

impl Group {
    /// `handle` must be the crate's only one to its group.
    pub(crate) fn adopt(handle: Handle<sys::gw_group>) -> Result<Self> {
        // SAFETY: the call is thread safe.
        let rank = number(|rank| unsafe { sys::gw_group_rank(handle.raw(), rank) })?;
        // SAFETY: likewise.
        let size = number(|size| unsafe { sys::gw_group_size(handle.raw(), size) })?;
        let (busy, shardings) = Default::default();
        Ok(Self(Arc::new(Shared { handle, rank, size, busy, shardings })))
    }

    pub(crate) fn turn(&self) -> Result<Turn<'_>> {
        if self.0.busy.swap(true, Ordering::Acquire) {
            return Err(Error::state(
                "another thread is in a collective call over this group: give each thread a \
                 group of its own, from `split`",
            ));
        }
        Ok(Turn(&self.0))
    }

    /// Numbers a new sharding, from 1. Making one is collective, so all ranks get the same number.
    pub(crate) fn count_sharding(&self) -> u64 {
        self.0.shardings.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// This process's rank in the group.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks the group has.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Which rank of the job the group's rank `rank` is.
    pub fn job_rank(&self, rank: usize) -> Result<usize> {
        let rank = integer(rank, "rank")?;
        // SAFETY: the call is thread safe.
        number(|found| unsafe { sys::gw_group_job_rank(self.as_raw(), rank, found) })
    }

    /// The ranks that pass the same `color`, ordered by `key` and then by rank. A rank that passes
    /// `None` joins none. Collective.
    pub fn split(&self, color: Option<usize>, key: i32) -> Result<Option<Self>> {
        let color = color.map_or(Ok(-1), |color| integer(color, "color"))?;
        let _turn = self.turn()?;
        // SAFETY: it is this thread's turn.
        unsafe { Handle::optional(|part| sys::gw_group_split(self.as_raw(), color, key, part)) }?
            .map(Self::adopt)
            .transpose()
    }

    /// This rank's pipeline of `depth` ranks, and the replicas of its place in it. Collective.
    pub fn grid(&self, depth: usize) -> Result<(Self, Self)> {
        let depth = integer(depth, "depth")?;
        let (mut pipeline, mut replicas) = (ptr::null_mut(), ptr::null_mut());
        let _turn = self.turn()?;
        // SAFETY: it is this thread's turn, and on success both are references of ours.
        let (pipeline, replicas) = unsafe {
            check(sys::gw_group_grid(self.as_raw(), depth, &mut pipeline, &mut replicas))?;
            (Handle::adopt(pipeline), Handle::adopt(replicas))
        };
        Ok((Self::adopt(pipeline)?, Self::adopt(replicas)?))
    }

    /// The ranks that are still there, in their old order. This group may have failed, and takes
    /// no more work. Collective over the survivors.
    pub fn shrink(&self) -> Result<Self> {
        let _turn = self.turn()?;
        // SAFETY: it is this thread's turn.
        Self::adopt(unsafe { Handle::new(|left| sys::gw_group_shrink(self.as_raw(), left)) }?)
    }

    /// Waits until all ranks have finished their work in the group, then refuses more. Collective.
    pub fn close(&self) -> Result<()> {
        let _turn = self.turn()?;
        // SAFETY: it is this thread's turn.
        check(unsafe { sys::gw_group_close(self.as_raw()) })
    }

    /// Fails the group's pending and later work, its reducers' included, on every rank.
    pub fn abort(&self, why: &str) -> Result<()> {
        // SAFETY: the call is thread safe.
        check(unsafe { sys::gw_group_abort(self.as_raw(), reason(why).as_ptr()) })
    }

    /// The C handle, which stays this value's.
    pub fn as_raw(&self) -> *mut sys::gw_group {
        self.0.handle.raw()
    }
}
