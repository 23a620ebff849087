//! Keeping other ranks from changing a single copy of weights while this rank has lent it.
//!
//! The library lets one rank load alone, and cannot tell two lists of the same shapes apart. So
//! each change lies between two barriers that name its list's shardings. While any rank writes,
//! every rank is then in a call that has borrowed the same list mutably.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::check;
use crate::ffi::text;
use crate::list::Dependent;
use crate::{Error, Group, Result, sys};

/// What a list knows of its shardings that are single copies.
#[derive(Debug, Default)]
pub(crate) struct Fence {
    /// Of their numbers, or 0 if there are none.
    digest: AtomicU64,
    /// The failure of a barrier, after which other ranks may still be writing.
    breach: OnceLock<Error>,
}

impl Fence {
    /// Covers the sharding that has this number in the list's group, whose turn must be held.
    pub fn cover(&self, number: u64) {
        const PRIME: u64 = 0x100_0000_01b3;
        let digest = self.digest.load(Ordering::Relaxed).wrapping_mul(PRIME).wrapping_add(number);
        self.digest.store(digest.max(1), Ordering::Relaxed);
    }

    pub fn require_intact(&self) -> Result<()> {
        let Some(cause) = self.breach.get() else { return Ok(()) };
        Err(Error::new(cause.kind(), format!("a change to the weights was cut short: {cause}")))
    }

    fn meet(&self, group: &Group) -> Result<()> {
        let name = match self.digest.load(Ordering::Relaxed) {
            0 => return Ok(()),
            digest => text(format!("change weights {digest:x}"), "name")?,
        };
        // SAFETY: whoever changes weights holds the group's turn.
        check(unsafe {
            sys::gw_named_barrier(group.as_raw(), name.as_ptr(), ptr::null_mut(), ptr::null_mut())
        })
    }
}

impl<T> Dependent<T> {
    /// [`Self::call`], for a call that may change weights. The turns of the lists' groups must be
    /// held, and their parameters borrowed mutably.
    pub fn change(&self, call: impl FnOnce(*mut T) -> sys::gw_status) -> Result<()> {
        let meet = || {
            let met = self.lists().iter().try_for_each(|list| list.fence.meet(&list.group));
            met.inspect_err(|cause| {
                self.lists().iter().for_each(|list| _ = list.fence.breach.set(cause.clone()));
            })
        };
        meet()?;
        let outcome = self.call(call);
        outcome.and(meet())
    }
}
